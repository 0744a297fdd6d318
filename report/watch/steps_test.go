package watch

import (
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func viewOfJobs(state follow.State, jobs ...CardJob) *follow.View {
	s, recent := summary.New(), map[trace.ProcessID][]follow.Step{}
	s.AddManifest(Manifest("node1"))
	for _, job := range jobs {
		rows := job.Rows()
		s.Add(rows)
		for _, row := range rows.Steps {
			id := trace.ProcessID{Host: row.Host, PID: row.PID}
			recent[id] = append(recent[id], follow.StepOf(&row))
		}
	}
	return &follow.View{Report: s.Figures(), State: state, Recent: recent}
}

func TestTheScreenLeadsWithTheGPUsClock(t *testing.T) {
	t.Parallel()
	for _, state := range []follow.State{follow.Live, follow.Finished} {
		v := viewOfJobs(state, CardJob{WaitsEvery: 10, SampledEvery: 4}, CardJob{Rank: 1, Clocks: HostWithHook})
		WantPhrases(t, screen{View: v, width: 80, height: 24}.draw(),
			"GPU step p50 91.0 ms p99 91.0 ms data wait 1.00 ms", "▄▄▄▄ max 91.0 ms",
			"GPU, mean 91.0 ms: data 1% forward 33% backward 66%", "host, mean 91.0 ms: data 1%", "gpu_wait 98%",
			"GPU's clock host steps", "rank 0 node1 101 - 91.0 ms 91.0 ms 1.00 ms -", "rank 1 node1 101 - - - - -")
		WantPhrases(t, screen{View: v, width: 80, height: 24, chosen: 1}.draw(), "host step p50 2.00 ms", "max 2.00 ms")
	}
}

func TestWithNoPhasesOnTheGPUsClockTheHostsAreLabelled(t *testing.T) {
	t.Parallel()
	WantPhrases(t, screen{View: viewOfJobs(follow.Live, CardJob{SampledEvery: Never}), width: 80, height: 24}.draw(),
		"GPU step p50 91.0 ms p99 91.0 ms steps", "host, mean 2.00 ms: data 50%", "91.0 ms 91.0 ms - -")
}

func TestALineHasBothClocks(t *testing.T) {
	t.Parallel()
	WantPhrases(t, plainLine(viewOfJobs(follow.Live, CardJob{})),
		"11.0 steps/s p50 91.0 ms p99 91.0 ms device_data 1% host_p50 2.00 ms data 50%")
}
