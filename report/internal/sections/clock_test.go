package sections_test

import (
	"strings"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestAGPUJobOnTheHostsClockSaysSoInItsFirstLines(t *testing.T) {
	t.Parallel()
	const warning = "Times are on the host's clock, not the GPU's"
	for name, c := range map[string]struct {
		clocks  Clocks
		source  string
		hasCard bool
		want    string
	}{
		"timed":   {BothClocks, "", true, ""},
		"off":     {HostWithHook, trace.DeviceTimingOff, true, warning + ", since --device-timing is off."},
		"no hook": {HostWithEBPF, trace.DeviceTimingNoHook, true, warning + ", which needs the Python hook"},
		"older":   {HostWithEBPF, "", true, warning + "."},
		"no GPU":  {HostWithHook, "", false, ""},
	} {
		m, rows := Manifest("node1"), CardJob{WaitsEvery: 1, Clocks: c.clocks}.Rows()
		m.Sources = map[string]string{trace.DeviceTiming: c.source}
		for end := Sec; c.hasCard && end < 10*Sec; end += Sec {
			rows.GPU = append(rows.GPU, HealthySample("GPU-a", end))
		}
		summary := OfManifests(m)
		summary.Add(rows)
		text := TextOf(t, summary)
		Want(t, name+" warns", strings.Contains(text, warning), c.want != "")
		WantPhrases(t, strings.Join(strings.Split(text, "\n")[:4], " "), c.want)
	}
}

func TestTheStepTableHasTheHostsMeansBesideTheCards(t *testing.T) {
	t.Parallel()
	WantText(t, Summarise(CardJob{SampledEvery: 4, EvalEvery: 50}.Rows()),
		"Times are on the GPU's clock.", "step 91.0 ms 91.0 ms 91.0 ms 91.0 ms 2.00 ms",
		"forward 30.0 ms 30.0 ms 30.0 ms 30.0 ms 33.0% 500 µs", "are from 24% of the steps", "2 batches in all, p50 31.0 ms",
		"GPU p50 GPU p99 host p50 host p99 host total model 103 30.0 ms 30.0 ms 500 µs 500 µs")
	WantText(t, Summarise(CardJob{SampledEvery: Never}.Rows()),
		"Phases are time on the host.", "step 91.0 ms 91.0 ms 91.0 ms 91.0 ms step, host-side 2.00 ms", "forward 500 µs")
}

func TestACheckpointIsNotChargedForTheStepsBeforeIt(t *testing.T) {
	t.Parallel()
	rows := CardJob{}.Rows()
	rows.Spans = append(rows.Spans, trace.Span{
		Process: rows.Steps[0].Process, Kind: trace.CheckpointSpan, Name: "checkpoint", Step: new(int64(9)),
		DurationNS: Sec, DeviceDurationNS: new(200 * Ms),
	})
	WantText(t, Summarise(rows), "Checkpoints held training up 1 time, for 200 ms in all: p50 200 ms")
}

func TestAWaitInInferenceIsNoHotSpot(t *testing.T) {
	t.Parallel()
	rows := CardJob{WaitsEvery: 1}.Rows()
	for i := range rows.Steps {
		rows.Steps[i].Kind = trace.Eval
	}
	rows.Stacks = []trace.Stack{Stack("gpu_wait", "running", "infer:9")}
	rows.Stacks[0].StepKind = new(trace.Eval)
	WantText(t, Summarise(rows), "The host waits for the GPU in `infer` at train.py:9, for 100% of the time.")
}

func TestTheTableOfRanksKeepsToOneClock(t *testing.T) {
	t.Parallel()
	const onHost = "Ranks, mean step, host step data forward backward"
	for name, c := range map[string]struct {
		first, second CardJob
		want          []string
	}{
		"both": {CardJob{}, CardJob{Rank: 1, SampledEvery: 5}, []string{"rank 1 91.0 ms 1.00 ms 30.0 ms 60.0 ms"}},
		"no phases": {
			CardJob{SampledEvery: Never}, CardJob{Rank: 1, SampledEvery: Never},
			[]string{onHost, "rank 1 2.00 ms 1.00 ms 500 µs"},
		},
		"only one": {CardJob{}, CardJob{Rank: 1, Clocks: HostWithHook}, []string{onHost, "rank 0 2.00 ms 1.00 ms 500 µs"}},
	} {
		t.Run(name, func(t *testing.T) { WantText(t, Summarise(c.first.Rows(), c.second.Rows()), c.want...) })
	}
}

func TestAnAttemptOnTheHostsClockIsMarked(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for i, clocks := range []Clocks{HostWithHook, BothClocks} {
		m, rows := Manifest("node1"), CardJob{Clocks: clocks}.Rows()
		later := int64(i) * 100 * Sec
		m.Recorder, m.StartedAt, m.UpdatedAt = m.Recorder+string(rune('a'+i)), At(later), At(later+60*Sec)
		for n := range rows.Steps {
			rows.Steps[n].Start = rows.Steps[n].Start.Add(At(later).Sub(Epoch))
		}
		Record(t, dir, m, trace.Rows{Steps: rows.Steps})
	}
	WantText(t, Load(t, dir), "p50 2.00 ms, p99 2.00 ms on the host.", "p50 91.0 ms, p99 91.0 ms.")
}
