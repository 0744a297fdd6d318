package steps_test

import (
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// modelOf has the figures that the JSON leaves out too.
func modelOf(batches ...trace.Rows) *model.Report {
	s := summary.New()
	s.AddManifest(Manifest("node1"))
	for _, rows := range batches {
		s.Add(rows)
	}
	return s.Figures()
}

func TestStepTimeIsTheCardsHoweverTheHostWaits(t *testing.T) {
	t.Parallel()
	for waitsEvery, host := range map[int64]struct {
		p50NS int64
		basis model.Basis
	}{
		1:  {91 * Ms, model.EachStep},
		10: {2 * Ms, model.BetweenSynchronizes},
		0:  {2 * Ms, model.HostSide},
	} {
		s := FiguresOf(t, Summarise(CardJob{WaitsEvery: waitsEvery}.Rows())).Steps
		Want(t, "basis", *s.Basis, model.OnDevice)
		Want(t, "warm-up", s.Warmup, 1)
		Want(t, "steady steps, less the untimed last", s.Steady, 99)
		Want(t, "p50", s.Duration.P50NS, 91*Ms)
		Want(t, "max", s.Duration.MaxNS, 91*Ms)
		Want(t, "forward", s.DevicePhases["forward"].MeanNS, 30*Ms)
		Want(t, "comm", s.DevicePhases["comm"], nil)
		Want(t, "forward on the host", s.Phases["forward"].MeanNS, Ms/2)
		WantNear(t, "p50 on the host", s.HostDuration.P50NS, host.p50NS)
		Want(t, "the host's basis", s.HostTiming.Basis, host.basis)
		Want(t, "the host's steady steps", s.HostTiming.Steady, 100)
	}
}

func TestStepsThatAreStillQueuedAtTheEndChangeNothing(t *testing.T) {
	t.Parallel()
	rows := CardJob{}.Rows()
	for i := range rows.Steps[12:] {
		row := &rows.Steps[12+i]
		*row = trace.Step{Process: row.Process, Kind: row.Kind, Step: row.Step, Start: row.Start, DurationNS: Ms}
	}
	s := FiguresOf(t, Summarise(rows)).Steps
	Want(t, "basis", *s.Basis, model.OnDevice)
	Want(t, "warm-up", s.Warmup, 1)
	Want(t, "p50", s.Duration.P50NS, 91*Ms)
}

func TestAnUnsampledStepIsNotZero(t *testing.T) {
	t.Parallel()
	r := modelOf(CardJob{Steps: 1002, WaitsEvery: 10, SampledEvery: 10}.Rows())
	Want(t, "the sampled share", *r.Steps.DeviceSampledPct, 10)
	Want(t, "backward", r.Steps.DevicePhases["backward"].MeanNS, 60*Ms)
	WantNear(t, "backward in a mean step", r.Steps.LeadingPhaseNS("backward"), float64(60*Ms))
	ns, _ := r.Ranks[0].LeadingMeanNS("backward")
	Want(t, "the rank's backward", ns, float64(60*Ms))
	for _, period := range r.Steps.History {
		Want(t, "a period's mean", period.MeanNS, float64(91*Ms))
		Want(t, "a period's backward", period.SampledNS[2], float64(min(period.Sampled, 1)*60*Ms))
	}
	for _, cell := range r.Ranks[0].DeviceHistory {
		Want(t, "a cell's own time", cell.IsUnsampled || cell.OwnNS == float32(91*Ms), true)
	}
}

func TestWithNoSampledStepOnlyStepTimeIsTheCards(t *testing.T) {
	t.Parallel()
	r := modelOf(CardJob{SampledEvery: Never}.Rows())
	Want(t, "p50", r.Steps.Duration.P50NS, 91*Ms)
	Want(t, "has phases on the GPU's clock", r.Steps.DevicePhases != nil || r.Ranks[0].DevicePhases != nil, false)
	Want(t, "a period's sampled steps", r.Steps.History[0].Sampled, 0)
}

func TestAStallIsExplainedWhetherItsStepWasSampledOrNot(t *testing.T) {
	t.Parallel()
	for _, stalled := range []int64{200, 203} {
		s := modelOf(CardJob{Steps: 400, WaitsEvery: 1, SampledEvery: 10, Edit: func(step int64, w *Work) {
			if step == stalled {
				w.Data.HostNS += 2 * Sec
			}
		}}.Rows()).Steps
		Want(t, "stalls", len(s.Stalls), 1)
		for _, slow := range []model.SlowStep{s.Tail.Steps[0], s.Stalls[0].SlowStep} {
			Want(t, "the step", slow.Step, stalled)
			Want(t, "the phase", slow.Phase, "data")
			WantNear(t, "its growth", slow.GrewNS, 2*Sec)
		}
	}
}

func TestAProcessOnTheHostsClockStaysOutOfTheCardsFigures(t *testing.T) {
	t.Parallel()
	r := modelOf(CardJob{}.Rows(), CardJob{Rank: 1, Clocks: HostWithHook}.Rows())
	Want(t, "the mean", r.Steps.Duration.MeanNS, 91*Ms)
	Want(t, "the sampled share", *r.Steps.DeviceSampledPct, 100)
	Want(t, "its own basis", r.Ranks[1].Basis, model.EachStep)
	Want(t, "its own step", r.Ranks[1].Duration.MeanNS, 2*Ms)
}

func TestAFewTimedStepsDoNotMakeTheBasis(t *testing.T) {
	t.Parallel()
	rows := CardJob{WaitsEvery: 1, Clocks: HostWithEBPF}.Rows()
	copy(rows.Steps, CardJob{WaitsEvery: 1}.Rows().Steps[:10])
	r := modelOf(rows)
	Want(t, "basis", *r.Steps.Basis, model.EachStep)
	Want(t, "has phases on the GPU's clock", r.Steps.DevicePhases != nil || r.Ranks[0].DevicePhases != nil, false)
}

func TestEvaluationHasBothClocks(t *testing.T) {
	t.Parallel()
	s := FiguresOf(t, Summarise(CardJob{EvalEvery: 10, SampledEvery: 2}.Rows())).Steps
	Want(t, "a step", s.Duration.MaxNS, 91*Ms)
	Want(t, "batches", s.Eval.Total, 10)
	Want(t, "a batch", s.Eval.DeviceDuration.MeanNS, 31*Ms)
	Want(t, "its forward", s.Eval.DevicePhases["forward"].MeanNS, 30*Ms)
	Want(t, "a batch on the host", s.Eval.Duration.MeanNS, 3*Ms/2)
}

func TestRecordersAndSnapshotsGiveTheSameFiguresAsOneSummary(t *testing.T) {
	t.Parallel()
	first := CardJob{WaitsEvery: 10, SampledEvery: 3, EvalEvery: 20}.Rows()
	second := CardJob{Rank: 1, Steps: 30, EvalEvery: 20, Edit: SlowerBackward(9 * Ms)}.Rows()
	whole, dir := modelOf(first, second), t.TempDir()
	for recorder, rows := range map[string]trace.Rows{"a": first, "b": second} {
		m := Manifest("node1")
		m.Recorder = recorder
		Record(t, dir, m, rows)
	}
	merged, err := summary.Load(dir)
	Must(t, err)
	half := summary.New()
	half.Add(first)
	restored := summary.Restore(half.AppendSnapshot(nil))
	restored.Add(second)
	restored.AddManifest(Manifest("node1"))
	for name, got := range map[string]*model.Report{"merged": merged.Figures(), "restored": restored.Figures()} {
		WantDeep(t, name+" steps", got.Steps, whole.Steps)
		WantDeep(t, name+" ranks", got.Ranks, whole.Ranks)
		WantDeep(t, name+" spans", got.Spans, whole.Spans)
	}
}

func TestEveryReadingHasItsMeanAndItsGreatest(t *testing.T) {
	t.Parallel()
	low, high := WithEveryReading(CardJob{}.Rows(), 10), WithEveryReading(CardJob{Rank: 1}.Rows(), 30)
	r := modelOf(trace.Rows{Steps: slices.Concat(low.Steps, high.Steps)})
	unmeasured := modelOf(CardJob{Clocks: HostWithHook}.Rows())
	for name := range new(trace.Readings).EachReading() {
		Want(t, name, *r.Steps.Readings[name], model.Reading{Mean: 20, Max: 30})
		Want(t, name+" of rank 1", r.Ranks[1].Readings[name], model.Sum{Count: 101, Total: 3030})
		Want(t, name+" with no hook", unmeasured.Steps.Readings[name], nil)
	}
}
