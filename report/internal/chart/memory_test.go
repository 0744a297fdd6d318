package chart_test

import (
	"fmt"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/chart"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
)

func TestMemoryIsDrawnForTheRankWithTheHighestPeak(t *testing.T) {
	s := summary.New()
	s.Add(CardJob{}.Rows())
	Want(t, "a run with no figures", chart.Memory(s.Figures()), nil)
	s.Add(WithMemory(1, 30*GiB))
	s.Add(WithMemory(2, 10*GiB))
	f := chart.Memory(s.Figures())
	WantPhrases(t, fmt.Sprint(f.Note, f.Legend, f.SVG), "rank 1", "limit, 79.0 GiB",
		"peak, 30.0 GiB in backward of step 3", "step 100 allocated 1.10 GiB reserved 31.0 GiB")
}
