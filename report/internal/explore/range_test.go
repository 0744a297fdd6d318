package explore_test

import (
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/explore"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
)

func TestAPointKeepsToTheRunsClock(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		job                           CardJob
		count, sampled, mean, forward int64
	}{
		"sampled":   {CardJob{SampledEvery: 10}, 100, 10, 91 * Ms, 30 * Ms},
		"no phases": {CardJob{SampledEvery: Never}, 100, 0, 91 * Ms, 0},
		"the host":  {CardJob{Clocks: HostWithHook}, 101, 101, 2 * Ms, Ms / 2},
	} {
		run, err := summary.Load(c.job.Record(t, t.TempDir()))
		Must(t, err)
		d := explore.Range(t.Context(), run.Figures(), 0, 100, 1)
		p := d.Points[0]
		Want(t, name+" is on the GPU's clock", d.IsOnDevice, c.job.Clocks == BothClocks)
		Want(t, name, [...]int64{p.Count, p.Sampled, p.Mean, p.Min, p.Phases[1]}, [...]int64{c.count, c.sampled, c.mean, c.mean, c.forward})
	}
}
