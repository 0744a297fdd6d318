package follow_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	prometheus "github.com/prometheus/common/model"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// scrape gives each series' value by its name and some of its labels, as in "step_completed_total 0".
func scrape(t *testing.T, v *follow.View, labels ...string) map[string]float64 {
	t.Helper()
	var text bytes.Buffer
	Must(t, follow.WriteMetrics(&text, v))
	parser := expfmt.NewTextParser(prometheus.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&text)
	Must(t, err)
	values := map[string]float64{}
	for name, family := range families {
		for _, m := range family.Metric {
			key := strings.TrimPrefix(name, "gpuprof_")
			for _, label := range m.Label {
				if slices.Contains(labels, label.GetName()) && label.GetValue() != "" {
					key += " " + label.GetValue()
				}
			}
			values[key] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetSummary().GetSampleSum()
		}
	}
	return values
}

func viewOf(state follow.State, m trace.Manifest, rows trace.Rows) *follow.View {
	s := summary.New()
	s.AddManifest(m)
	s.Add(rows)
	v := &follow.View{Report: s.Figures(), State: state, Cards: map[follow.Card]trace.GPU{}}
	for _, g := range rows.GPU {
		v.Cards[follow.Card{Host: g.Host, UUID: g.UUID}] = g
	}
	return v
}

func wantAbsent(t *testing.T, values map[string]float64, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if value, isThere := values[key]; isThere {
			t.Errorf("%s is %v", key, value)
		}
	}
}

func TestFiguresAreInBaseUnitsAndAbsentWhereNotMeasured(t *testing.T) {
	t.Parallel()
	rows := Watched("node1", "a", 0, 2)
	rows.Steps = slices.Concat(NewLoop("node1", 0).Train(9*Sec, Sec/2, Sec/2).Rows, NewLoop("node1", 1).Train(Sec).Rows)
	rows.GPU, rows.Calls = []trace.GPU{Sample("node1", "GPU-a", Sec, 50)}, []trace.Call{Call("cuMemcpy", 4, 1, Ms)}
	live := scrape(t, viewOf(follow.Live, Manifest("node1"), rows), "rank", "phase", "state")
	for key, want := range map[string]float64{
		"run_info live": 1, "step_completed_total 0": 3, "step_completed_total 1": 1,
		"step_duration_seconds 0": 1, "step_phase_duration_seconds forward 0": 1, "call_duration_seconds": 0.004,
		"gpu_busy_ratio": 0.5, "cpu_seconds_total": 6, "memory_peak_bytes": 100 << 20,
	} {
		WantNear(t, key, live[key], want)
	}
	// Rank 1 has only its warm-up so far.
	wantAbsent(t, live, "step_duration_seconds 1", "step_phase_duration_seconds data 0", "gpu_power_watts")

	finished := scrape(t, viewOf(follow.Finished, Manifest("node1"), rows))
	WantNear(t, "a finished run's mean", finished["gpu_mean_busy_ratio"], 0.5)
	wantAbsent(t, finished, "gpu_busy_ratio")
}

func TestTextFromAJobStaysInItsLabel(t *testing.T) {
	t.Parallel()
	const name = "a\"} 1\ninjected{b=\"\\"
	m := Manifest("node1")
	m.User, m.Job = new(name), &trace.Job{ID: "7\xff"}
	got := scrape(t, viewOf(follow.Live, m, trace.Rows{}), "job", "user")
	Want(t, "the series", fmt.Sprint(got), fmt.Sprint(map[string]float64{"run_info 7? " + name: 1}))
}

func TestARankThatDiesAgainAfterARestartIsOneSeries(t *testing.T) {
	t.Parallel()
	m := Manifest("node1")
	for restart := range int32(2) {
		m.Deaths = append(m.Deaths, trace.Death{
			PID: 100 + restart, Role: trace.MainProcess, Rank: new(int32(1)), WorldSize: new(int32(2)),
			Restart: &restart, Signal: new("SIGSEGV"), Time: At(int64(restart) * Sec),
		})
	}
	v := viewOf(follow.Live, m, trace.Rows{})
	Want(t, "findings", len(v.Findings), 2)
	Want(t, "the metric", scrape(t, v, "id", "rank")["finding process_died 1"], 1)
}

func TestAPIDThatIsUsedAgainHasTheLaterFigures(t *testing.T) {
	t.Parallel()
	later := NewLoop("node1", 0)
	later.Now = 10 * Sec
	steps := slices.Concat(NewLoop("node1", 0).Train(Times(5, Sec)...).Rows, later.Train(Sec, Sec).Rows)
	Want(t, "steps", scrape(t, viewOf(follow.Live, Manifest("node1"), trace.Rows{Steps: steps}))["step_completed_total"], 2)
}

func TestStepTimeIsTheCardsAndEachClockHasItsOwnPhases(t *testing.T) {
	t.Parallel()
	got := scrape(t, viewOf(follow.Live, Manifest("node1"), CardJob{SampledEvery: 10}.Rows()), "phase", "basis")
	for key, want := range map[string]float64{
		"step_info device":                           1,
		"step_duration_seconds":                      99 * 0.091,
		"step_device_phase_duration_seconds forward": 9 * 0.030,
		"step_host_duration_seconds":                 100 * 0.002,
		"step_phase_duration_seconds forward":        100 * 0.0005,
	} {
		WantNear(t, key, got[key], want)
	}
	got = scrape(t, viewOf(follow.Live, Manifest("node1"), CardJob{Clocks: HostWithEBPF}.Rows()), "phase", "basis")
	Want(t, "the basis with no GPU's clock", got["step_info host"], 1)
	wantAbsent(t, got, "step_device_phase_duration_seconds forward", "step_gpu_lag_seconds")
}

func TestEveryReadingIsAMetric(t *testing.T) {
	t.Parallel()
	got := scrape(t, viewOf(follow.Live, Manifest("node1"), WithEveryReading(CardJob{Steps: 10}.Rows(), 3*Sec)))
	for column := range new(trace.Readings).EachReading() {
		if stem, isTime := strings.CutSuffix(column, "_ns"); isTime {
			WantNear(t, column, got["step_"+stem+"_seconds"], 30)
		} else {
			WantNear(t, column, got["step_"+column], 30e9)
		}
	}
}

func TestTheAllocatorsLatestFiguresEndWithTheRun(t *testing.T) {
	t.Parallel()
	got := scrape(t, viewOf(follow.Live, Manifest("node1"), WithMemory(0, 10*GiB)))
	Want(t, "allocated", got["allocator_allocated_bytes"], float64(GiB+100<<20))
	Want(t, "headroom", got["allocator_headroom_bytes"], float64(69*GiB))
	got = scrape(t, viewOf(follow.Finished, Manifest("node1"), WithMemory(0, 10*GiB)))
	Want(t, "the peak", got["allocator_peak_allocated_bytes"], float64(10*GiB))
	wantAbsent(t, got, "allocator_allocated_bytes", "allocator_reserved_bytes")
}
