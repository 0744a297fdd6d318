package watch

import (
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

func TestTheScreenHasTheChosenRanksMemoryAndALineTheWorst(t *testing.T) {
	t.Parallel()
	v := &follow.View{Report: new(FiguresOf(t, Summarise(WithMemory(0, 10*GiB), WithMemory(1, 30*GiB))))}
	WantPhrases(t, screen{View: v, width: 80, height: 24}.draw(),
		"memory 1.10 GiB reserved 11.0 GiB peak 10.0 GiB headroom 69.0 GiB")
	WantPhrases(t, plainLine(v), "memory 1.10 GiB peak 30.0 GiB headroom 49.0 GiB")
}
