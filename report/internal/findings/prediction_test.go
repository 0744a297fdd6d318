package findings_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// ledgerOf writes the entries that have a fiftieth of a step.
func ledgerOf(r model.Report) string {
	var entries []string
	for _, e := range r.Ledger {
		if 50*e.StepNS >= r.Steps.Duration.MeanNS {
			entries = append(entries, fmt.Sprintf("%s %.0f", e.Cause, float64(e.StepNS)/1e6))
		}
	}
	return strings.Join(entries, ", ")
}

func TestTheReportOpensWithTheLedgerAndWhatAFixWouldGain(t *testing.T) {
	t.Parallel()
	summary := Summarise(CardJob{WaitsEvery: 1, Edit: func(_ int64, w *Work) { w.Data.HostNS = 51 * Ms }}.Rows())
	m := Manifest("node1")
	m.Exit = &trace.Exit{Code: new(0)}
	summary.AddManifest(m)
	Want(t, "the ledger", ledgerOf(FiguresOf(t, summary)), "compute 60, input_bound 51, compute 30")
	opening := strings.Join(strings.Fields(strings.SplitN(TextOf(t, summary), "\n", 3)[2]), " ")
	const want = "A mean step 141 ms share where useful work up to 90.0 ms 64% backward 60.0 ms, forward 30.0 ms " +
		"waiting for data 51.0 ms 36% data Fixing the first finding would take a step from 141 ms to 90.0 ms, 1.6 times as fast."
	if !strings.HasPrefix(opening, want) {
		t.Errorf("after its title and answer, the report has: %s", opening)
	}
}

func TestAPeersWaitMovesToTheRankThatCausedIt(t *testing.T) {
	t.Parallel()
	// All ranks wait 30 ms for data and 20 for the link. Rank 3 loads for 60 ms longer.
	r := onCards(t, CardJob{WaitsEvery: 1}, 4, func(rank int32, w *Work) {
		if w.Data.HostNS, w.Comm.CardNS = 30*Ms, 80*Ms; rank == 3 {
			w.Data.HostNS, w.Comm.CardNS = 90*Ms, 20*Ms
		}
	})
	Want(t, "the ledger", ledgerOf(r), "straggler 60, compute 60, input_bound 30, compute 30, exposed_comm 20")
	Want(t, "the rank", *r.Ledger[0].Rank, 3)
	Want(t, "the basis", r.Prediction.Basis, model.Measured)
}

func TestOneOfTwoSlowRanksIsAnUpperBound(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, Summarise(LockStep(20, func(rank int32, row *trace.Step) {
		if slowData(3)(rank, row); rank == 2 {
			row.DataNS, row.GPUWaitNS = new(45*Ms), new(25*Ms)
		}
	})))
	Want(t, "the first finding", r.Findings[0].ID, "straggler")
	Want(t, "its basis", *r.Findings[0].Basis, model.UpperBound)
}

func TestTheHostMayTakeOverFromASlowLink(t *testing.T) {
	t.Parallel()
	for hostNS, want := range map[int64]model.CostBasis{Ms: model.Measured, 150 * Ms: model.UpperBound} {
		r := onCards(t, CardJob{WaitsEvery: 10}, 2, func(_ int32, w *Work) { w.Comm.CardNS, w.Forward.HostNS = 90*Ms, hostNS })
		Want(t, "the prediction", fmt.Sprint(r.Prediction.Finding, " ", r.Prediction.Basis), fmt.Sprint("exposed_comm ", want))
	}
}

func TestAStallOwnsItsPartOfTheMeanStep(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, Planted{Step: stalling(70), NoCard: true}.Summary())
	Want(t, "the ledger", ledgerOf(r), "compute 99, stall 45")
	WantNear(t, "the fixed step", r.Prediction.FixedStepNS, 100*Ms)
}

// withoutPyTorch marks its own phases, and has no framework in its stacks.
func withoutPyTorch(job Planted, stacks ...trace.Stack) *report.Summary {
	summary, m := job.Summary(), Manifest("node1")
	m.Sources = map[string]string{"marks": "--phase"}
	summary.AddManifest(m)
	summary.Add(trace.Rows{Stacks: stacks})
	return summary
}

func TestAJobWithoutPyTorchIsNeverToldOfIt(t *testing.T) {
	t.Parallel()
	onAFullNode := func(_ int64, h *trace.Host) { h.CPUNS, h.NodeCPUPct = new(Sec/4), new(100.0) }
	named := regexp.MustCompile(`(?i)torch|loader|workers|pin_memory|\.item|\.detach|no_sync|--capture|CPUs are free`)
	for id, job := range map[string]Planted{
		"input_bound":       {Step: Starved, Card: Busy(48), Node: onAFullNode},
		"epoch_stalls":      {Step: slowAtEpochs(Sec), NoCard: true},
		"launch_bound":      {Step: NeverWaits, Card: Busy(35)},
		"too_many_syncs":    {Syncs: 60, Card: Busy(70)},
		"comm_bound":        {Step: func(row *trace.Step) { row.CommNS = new(80 * Ms) }, NoCard: true},
		"checkpoint_stalls": {Step: Saving(20, Sec)},
		"cpu_starved":       {Node: queueing(8 * Sec), NoCard: true},
		"idle_gpu":          {Card: Busy(0)},
		"drift":             {Step: func(row *trace.Step) { *row.BackwardNS += row.Step * Ms / 5 }},
		model.GPUBound:      {},
	} {
		summary := withoutPyTorch(job)
		Want(t, "the answer", FiguresOf(t, summary).Bottleneck.ID, id)
		if text := TextOf(t, summary); named.MatchString(text) {
			t.Errorf("%s names %q:\n%s", id, named.FindString(text), text)
		}
	}
}

func TestALineThatIsMostOfAStepIsNamedWhereNoFrameworkIsKnown(t *testing.T) {
	t.Parallel()
	unmarked := Planted{NoCard: true, Step: func(row *trace.Step) { *row = trace.Step{Step: row.Step, OtherNS: new(100 * Ms)} }}
	for _, state := range []string{"running gil", "running", ""} {
		for _, frames := range []string{"main step:8 crunch:4", "main step:8 forward:4", "main step:8 crunch:4 dot@numpy/core.py"} {
			r := FiguresOf(t, withoutPyTorch(unmarked, Stack("other", state, frames)))
			if len(r.Findings) != 1 || r.Findings[0].Where.Line != 4 || *r.Findings[0].Basis != model.UpperBound {
				t.Errorf("in %s (%s), the findings are %+v", frames, state, r.Findings)
			}
		}
	}
}

func TestAChangeInTheWaitForDataIsOneFinding(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, Planted{NoCard: true, Step: func(row *trace.Step) { *row.DataNS += row.Step / 100 * 90 * Ms }}.Summary())
	if len(r.Findings) != 1 || r.Findings[0].ID != "input_bound" || !strings.Contains(r.Findings[0].Evidence, "at step 100") {
		t.Errorf("%+v", r.Findings)
	}
}

func TestADelayThatAllHostsHaveIsNoStraggler(t *testing.T) {
	t.Parallel()
	// Both hosts load for 140 ms. Rank 1's is ahead, so its card waits for rank 0's in comm, and not for data.
	summary := Summarise()
	for rank := range int32(2) {
		rows := CardJob{Rank: rank, Edit: func(_ int64, w *Work) { w.Data.HostNS, w.Comm.CardNS = 140*Ms, 1 }}.Rows()
		for i := range rows.Steps {
			row := &rows.Steps[i]
			if row.WorldSize = new(int32(2)); rank == 1 && row.DeviceDataNS != nil {
				row.DeviceDataNS, row.DeviceCommNS = row.DeviceCommNS, row.DeviceDataNS
			}
		}
		summary.Add(rows)
	}
	Want(t, "the ledger", ledgerOf(FiguresOf(t, summary)), "compute 60, input_bound 51, compute 30")
}

func TestWhichOfSeveralLinesIsBlamed(t *testing.T) {
	t.Parallel()
	// The stacks share 100 ms of other, and the card idles for about half of that.
	chores := func(row *trace.Step) { row.GPUWaitNS, row.OptimizerNS, row.OtherNS = new(Ms), new(Ms), new(100*Ms) }
	in := func(frames string) trace.Stack { return Stack("other", "running gil", "main "+frames) }
	for want, stacks := range map[string][]trace.Stack{
		// A wait for the card lies between the two, so the card hides the first.
		"after:40": {in("train:14 before:30"), in("train:16 after:40"), Stack("gpu_wait", "running", "main train:15")},
		"sum:30":   {in("train:14 sum:30"), in("train:14 sum:30 <genexpr>:30")},
	} {
		found := FiguresOf(t, WithStacks(Planted{Step: chores, Card: Busy(67)}.Summary(), stacks...)).Findings
		Want(t, "the findings", len(found), 1)
		Want(t, "the line", fmt.Sprint(found[0].Where.Function, ":", found[0].Where.Line), want)
	}
}

func TestALineWhoseCalleesShareItsTimeIsStillNamed(t *testing.T) {
	t.Parallel()
	unmarked := Planted{NoCard: true, Step: func(row *trace.Step) { *row = trace.Step{Step: row.Step, OtherNS: new(100 * Ms)} }}
	in := func(callee string) trace.Stack { return Stack("other", "running gil", "main step:8 "+callee) }
	found := FiguresOf(t, withoutPyTorch(unmarked, in("a:2"), in("b:4"), in("c:6"))).Findings
	if len(found) != 1 || found[0].Where.Line != 8 {
		t.Errorf("%+v", found)
	}
}
