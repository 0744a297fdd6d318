package check_test

import (
	"testing"

	"github.com/gpuprof/gpuprof/report/check"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestMemoryIsHeldToItsLimitsOnEveryRank(t *testing.T) {
	t.Parallel()
	beside := func(rows trace.Rows) []string {
		rows.Append(WithMemory(0, 10*GiB))
		return []string{Record(t, t.TempDir(), Manifest("node1"), rows)}
	}
	runs, fits := beside(WithMemory(1, 70*GiB)), []string{"memory.peak_allocated=70GiB"}
	wantVerdict(t, check.Options{Runs: runs, Max: fits, Min: []string{"memory.headroom=9GiB"}}, 0)
	wantVerdict(t, check.Options{Runs: runs, Max: []string{"memory.peak_allocated=69GiB"}}, 1, "It is 70.0 GiB")
	wantVerdict(t, check.Options{Runs: runs, Min: []string{"memory.headroom=10GiB"}}, 1, "It is 9.00 GiB")
	wantVerdict(t, check.Options{Runs: beside(CardJob{Rank: 1}.Rows()), Max: fits}, 3, "not measured for rank 1")
	wantVerdict(t, check.Options{Runs: []string{CardJob{}.Record(t, t.TempDir())}, Max: fits}, 3, "the Python hook")
}
