package findings_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// rule has a job that earns a finding, and one like it that falls short.
type rule struct {
	fires, nearMiss *report.Summary
	// stepCostNS and costNS are worked out by hand, and not checked where they are 0.
	stepCostNS, costNS int64
}

func findingOf(t *testing.T, summary *report.Summary, id string) *model.Finding {
	found := FiguresOf(t, summary).Findings
	if at := slices.IndexFunc(found, func(f model.Finding) bool { return f.ID == id }); at >= 0 {
		return &found[at]
	}
	return nil
}

// wantCost allows for a planted step's 4% of noise.
func wantCost(t *testing.T, of string, ns *int64, want int64) {
	t.Helper()
	if got := ptr.Deref(ns, 0); want != 0 && math.Abs(float64(got-want)) > 0.04*float64(want) {
		t.Errorf("it costs %s %v, want %v", of, time.Duration(got), time.Duration(want))
	}
}

func wantRules(t *testing.T, rules map[string]rule) {
	for id, r := range rules {
		t.Run(id, func(t *testing.T) {
			if f := findingOf(t, r.nearMiss, id); f != nil {
				t.Errorf("the near miss has it: %s", f.Summary)
			}
			f := findingOf(t, r.fires, id)
			if f == nil {
				t.Fatalf("it is not in\n%s", TextOf(t, r.fires))
			}
			wantCost(t, "a step", f.StepCostNS, r.stepCostNS)
			wantCost(t, "the run", f.CostNS, r.costNS)
		})
	}
}

// A planted step has 1 ms of data, 22 of forward, 30 of backward and 47 of waiting, on a card that is 92% busy.
func TestFindingsFromStepsAndSamples(t *testing.T) {
	t.Parallel()
	onCPU := func(edit func(*trace.Step)) *report.Summary { return Planted{Step: edit, NoCard: true}.Summary() }
	data := func(ns int64) *report.Summary { return onCPU(func(row *trace.Step) { row.DataNS = &ns }) }
	comm := func(ns int64) *report.Summary { return onCPU(func(row *trace.Step) { row.CommNS = &ns }) }
	adding := func(ns func(step int64) int64) *report.Summary {
		return onCPU(func(row *trace.Step) { *row.BackwardNS += ns(row.Step) })
	}
	unwaited := func(launches int64, busy float64) *report.Summary {
		return Planted{Step: NeverWaits, Card: Busy(busy), Launches: launches}.Summary()
	}
	working := func(pct float64) *report.Summary {
		return Planted{Card: func(_ int64, g *trace.GPU) { g.SMActivePct = &pct }}.Summary()
	}
	hotUntil := func(last int64) *report.Summary {
		return Planted{Card: func(second int64, g *trace.GPU) {
			if second <= last {
				heldBy("sw_thermal", 1485)(second, g)
			}
		}}.Summary()
	}
	copying := func(ns int64) *report.Summary {
		return withCalls(Planted{Card: Busy(60)}.Summary(), "copy", Call("cuMemcpyHtoDAsync", 1, 1, ns))
	}
	queued := func(ns int64) *report.Summary {
		return Planted{NoCard: true,
			Node: func(_ int64, h *trace.Host) { h.CPUNS, h.RunQueueWaitNS = new(8*Sec), &ns }}.Summary()
	}
	leaking := func(bytesPerS int64) *report.Summary {
		return Planted{Node: func(second int64, h *trace.Host) { *h.RSSBytes += second * bytesPerS }}.Summary()
	}
	wantRules(t, map[string]rule{
		"input_bound": {data(25 * Ms), data(12 * Ms), 25 * Ms, 199 * 25 * Ms},
		"comm_bound":  {comm(50 * Ms), comm(25 * Ms), 50 * Ms, 199 * 50 * Ms},
		// These two have a card that is idle for half of 53 ms, and data explains 1 ms of that.
		"host_bound":   {unwaited(5, 50), unwaited(5, 80), 25_500 * Us, 0},
		"launch_bound": {unwaited(500, 50), unwaited(500, 80), 25_500 * Us, 0},
		// What counts is the idle time, and not how many they are.
		"too_many_syncs": {Planted{Syncs: 2, Card: Busy(70)}.Summary(), Planted{Syncs: 60, Card: Busy(90)}.Summary(),
			29 * Ms, 0},
		"pageable_copies": {copying(30 * Ms), copying(5 * Ms), 30 * Ms, 0},
		"low_work":        {working(30), working(50), 62 * Ms, 0},
		// It loses a quarter of its clock, for the 92 ms in which it is busy.
		"throttled":         {hotUntil(99), hotUntil(2), 23 * Ms, 0},
		"idle_gpu":          {Planted{Card: Busy(0)}.Summary(), Planted{Card: Busy(3)}.Summary(), 0, 60 * Sec},
		"checkpoint_stalls": {onCPU(Saving(20, Sec)), onCPU(Saving(20, 150*Ms)), 0, 10 * Sec},
		// No training waits for the last of the four evaluations.
		"eval_stalls": {Planted{EvalBatches: 80}.Summary(), Planted{EvalBatches: 25}.Summary(), 0, 3 * 80 * 50 * Ms},
		"stall": {onCPU(stalling(70)), adding(func(step int64) int64 { return map[int64]int64{70: Sec}[step] }),
			0, 9 * Sec},
		"epoch_stalls": {onCPU(slowAtEpochs(Sec)), onCPU(slowAtEpochs(100 * Ms)), 0, 9 * Sec},
		// It queues for four fifths of the 52 ms in which it does not wait.
		"cpu_starved":   {queued(32 * Sec), queued(6 * Sec), 41_600 * Us, 0},
		"memory_growth": {leaking(64 * MiB), leaking(4 * MiB), 0, 0},
		// Each of these three costs what it adds to the mean step.
		"drift": {
			adding(func(step int64) int64 { return step * 400 * Us }), adding(func(step int64) int64 { return step * 50 * Us }),
			40 * Ms, 0,
		},
		"slowdown": {
			adding(func(step int64) int64 { return step / 100 * 40 * Ms }),
			adding(func(step int64) int64 { return step / 100 * 15 * Ms }),
			20 * Ms, 4 * Sec,
		},
		"sawtooth": {
			adding(func(step int64) int64 { return step % 40 * 2 * Ms }),
			adding(func(step int64) int64 { return step % 40 * 300 * Us }),
			39 * Ms, 0,
		},
	})
}

func TestFindingsFromStacks(t *testing.T) {
	t.Parallel()
	// The stacks share 47 ms of other, in a step of 101.
	sampled := func(busy float64, stacks ...trace.Stack) *report.Summary {
		chores := func(row *trace.Step) { row.GPUWaitNS, row.OptimizerNS, row.OtherNS = new(100*Us), new(Ms), new(47*Ms) }
		return WithStacks(Planted{Step: chores, Card: Busy(busy)}.Summary(), stacks...)
	}
	compiling := func(step int64) trace.Stack {
		row := Stack("other", "running gil", "main train:11 _compile@torch/_dynamo/convert_frame.py")
		row.Step, row.LastStep, row.Steps = &step, &step, 1
		return row
	}
	logging := Stack("other", "running gil", "main train:15 log:30")
	collecting := Stack("other", "running gil gc", "main train:15")
	wantRules(t, map[string]rule{
		"slow_code":  {sampled(45, logging), sampled(92, logging), 47 * Ms, 199 * 47 * Ms},
		"gc_pauses":  {sampled(45, collecting), sampled(97, collecting), 47 * Ms, 199 * 47 * Ms},
		"recompiles": {sampled(45, compiling(70), compiling(90)), sampled(45, compiling(70)), 47 * Ms, 0},
	})
}

// captured is an imported step of 100 ms on the card. Some rows take their part, and one long kernel has the rest.
func captured(kernels []trace.Kernel, idle ...trace.Idle) *report.Summary {
	who, rest := Process("node1", 0), 100*Ms
	for i := range idle {
		idle[i].Process, idle[i].Capture, idle[i].Phase = who, 1, "forward"
		rest -= idle[i].DurationNS
	}
	for _, k := range kernels {
		rest -= k.DurationNS
	}
	kernels = append(kernels, trace.Kernel{Name: "gemm", Kind: trace.ComputeKernel, DurationNS: rest})
	for i := range kernels {
		k := &kernels[i]
		k.Process, k.Capture, k.Phase, k.ExposedNS = who, 1, "forward", k.DurationNS
	}
	m := Manifest("node1")
	m.Imported, m.Captures = true, []trace.Capture{{Number: 1, Host: who.Host, PID: who.PID, Steps: 1}}
	summary := OfManifests(m)
	summary.Add(trace.Rows{Steps: NewLoop("node1", 0).Train(100 * Ms).Rows, Kernels: kernels, Idle: idle})
	return summary
}

// Each cause fires at 20 ms of the step, and not at 8.
func TestFindingsFromACapture(t *testing.T) {
	t.Parallel()
	small := func(n int, ns int64) []trace.Kernel {
		return slices.Repeat([]trace.Kernel{{Name: "add", Kind: trace.ComputeKernel, DurationNS: ns}}, n)
	}
	idleFor := func(cause string) func(int64) *report.Summary {
		return func(ns int64) *report.Summary {
			return captured(nil, trace.Idle{Cause: cause, DurationNS: ns, LongNS: ns})
		}
	}
	running := func(k trace.Kernel) func(int64) *report.Summary {
		return func(ns int64) *report.Summary { k.DurationNS = ns; return captured([]trace.Kernel{k}) }
	}
	rules := map[string]rule{}
	for id, losing := range map[string]func(ns int64) *report.Summary{
		"input_bound":     idleFor(trace.IdleForData),
		"too_many_syncs":  idleFor(trace.IdleForSynchronize),
		"host_bound":      idleFor(trace.IdleForHost),
		"untraced_work":   idleFor(trace.IdleWhileQueued),
		"pageable_copies": running(trace.Kernel{Name: "Memcpy HtoD (Pageable -> Device)", Kind: "copy"}),
		"exposed_copies":  running(trace.Kernel{Name: "Memcpy HtoD (Pinned -> Device)", Kind: "copy"}),
		"exposed_comm": running(trace.Kernel{
			Name: "ncclDevKernel", Kind: trace.ComputeKernel, Class: new(trace.CommunicationClass), Collective: new("all_reduce"),
		}),
		"launch_bound": func(ns int64) *report.Summary {
			return captured(small(100, 100*Us), trace.Idle{Cause: trace.IdleForHost, DurationNS: ns})
		},
		"tiny_kernels": func(ns int64) *report.Summary { return captured(small(int(ns/(4*Us)), 4*Us)) },
	} {
		rules[id] = rule{fires: losing(20 * Ms), nearMiss: losing(8 * Ms), stepCostNS: 20 * Ms}
		Want(t, "findings beside "+id, len(FiguresOf(t, rules[id].fires).Findings), 1)
	}
	wantRules(t, rules)
}

func TestAHangNamesTheRankThatNeverArrivedAndItsLine(t *testing.T) {
	t.Parallel()
	stuck := func(rank int32, frames string) (trace.Progress, trace.StackGroup) {
		row, member := Stack("", "", frames), trace.StackMember{Host: "node1", PID: 100 + rank, Rank: &rank}
		return trace.Progress{Host: member.Host, PID: member.PID, Rank: &rank, Phase: "forward"},
			trace.StackGroup{Role: trace.MainThread, Members: []trace.StackMember{member}, Frames: row.Frames()}
	}
	waiter, waiting := stuck(0, "main:23 backward@torch/_tensor.py")
	reader, reading := stuck(1, "main:21 read_shard:12")
	hung := func(absent *trace.Progress) *model.Finding {
		summary, m := Planted{Step: Starved, NoCard: true}.Summary(), Manifest("node1")
		m.Hang = &trace.Hang{
			StalledNS: 5 * Sec, Absent: absent, Ranks: []trace.Progress{waiter, reader},
			Stacks: []trace.StackGroup{waiting, reading},
		}
		summary.AddManifest(m)
		first := FiguresOf(t, summary).Findings[0]
		Want(t, "the first finding, though another costs more", first.ID, "hang")
		Want(t, "its cost", *first.CostNS, 5*Sec)
		return &first
	}
	named := hung(&reader)
	Want(t, "the rank", *named.Rank, 1)
	Want(t, "the line", named.Where.Line, 12)
	if unsure := hung(nil); unsure.Rank != nil || unsure.Where != nil {
		t.Errorf("with no rank known to be absent, it is %+v", unsure)
	}
}
