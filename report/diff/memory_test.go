package diff_test

import (
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

func TestPeaksAndHeadroomAreCompared(t *testing.T) {
	t.Parallel()
	record := func(peak int64) string { return Record(t, t.TempDir(), Manifest("node1"), WithMemory(0, peak)) }
	text, _ := compared(t, record(20*GiB), record(30*GiB))
	WantPhrases(t, text, "memory.peak_allocated 20.0 GiB 30.0 GiB +50", "memory.headroom 59.0 GiB 49.0 GiB")
}
