package reporttest

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Planted is 200 steps of about 100 ms on a healthy card, but for what is set.
type Planted struct {
	Step            func(row *trace.Step)
	Card            func(second int64, g *trace.GPU)
	Node            func(second int64, h *trace.Host)
	Launches, Syncs int64
	// EvalBatches follow every 50th step, by default.
	EvalEvery   int64
	EvalBatches int
	NoCard      bool
	Context     map[string]string
}

// Summary gives the job as a finished run.
func (p Planted) Summary() *report.Summary {
	var rows trace.Rows
	l, random := NewLoop("node1", 0), rand.New(rand.NewPCG(1, 2))
	for step := range int64(200) {
		phases := trace.Step{Step: step, DataNS: new(Ms), ForwardNS: new(20*Ms + random.Int64N(4*Ms)),
			BackwardNS: new(30 * Ms), GPUWaitNS: new(47 * Ms), Synchronized: new(true)}
		if p.Step != nil {
			p.Step(&phases)
		}
		for _, phase := range phases.Phases() {
			phases.DurationNS += ptr.Deref(phase.NS, 0)
		}
		row := l.Add(trace.Train, phases.DurationNS)
		phases.Process, phases.Kind, phases.Start = row.Process, row.Kind, row.Start
		if *row = phases; row.CheckpointNS != nil {
			rows.Spans = append(rows.Spans, trace.Span{Process: l.ID, Start: row.Start, DurationNS: *row.CheckpointNS,
				Kind: trace.CheckpointSpan, Step: new(step)})
		}
		for api, n := range map[string]int64{"launch": cmp.Or(p.Launches, 500), "sync": cmp.Or(p.Syncs, 1)} {
			c := Call(api, n, 1, 5*Us)
			c.Kind, c.StepKind, c.Step = api, new(trace.Train), new(step)
			rows.Calls = append(rows.Calls, c)
		}
		for i := 0; i < p.EvalBatches && (step+1)%cmp.Or(p.EvalEvery, 50) == 0; i++ {
			l.Add(trace.Eval, 50*Ms).Synchronized = new(true)
		}
	}
	for second := int64(1); second*Sec < l.Now; second++ {
		g := HealthySample("GPU-a", second*Sec)
		h := trace.Host{Origin: g.Origin, Time: g.Time, IntervalNS: Sec, CPUNS: new(2 * Sec), RunQueueWaitNS: new(Ms),
			CPUsAllowed: new("0-7"), RSSBytes: new(int64(4 << 30))}
		if p.Card != nil {
			p.Card(second, &g)
		}
		if p.Node != nil {
			p.Node(second, &h)
		}
		if rows.Host = append(rows.Host, h); !p.NoCard {
			rows.GPU = append(rows.GPU, g)
		}
	}
	rows.Steps = l.Rows
	summary := Summarise(rows)
	if p.Context != nil {
		m := Manifest("node1")
		m.Context = p.Context
		summary.AddManifest(m)
	}
	return summary
}

// Busy sets a card to be so busy, and at work for three quarters of that.
func Busy(pct float64) func(int64, *trace.GPU) {
	return func(_ int64, g *trace.GPU) { g.BusyPct, g.SMActivePct = &pct, new(0.75*pct) }
}

// Starved has a step wait 100 ms for data.
func Starved(row *trace.Step) { row.DataNS = new(100 * Ms) }

// NeverWaits has a step hardly wait for its card.
func NeverWaits(row *trace.Step) { row.GPUWaitNS = new(100 * Us) }

// Saving adds a checkpoint to every so many steps.
func Saving(every, ns int64) func(*trace.Step) {
	return func(row *trace.Step) {
		if row.Step%every == every-1 {
			row.CheckpointNS = &ns
		}
	}
}

// WithStacks adds the rows, and those of a plain forward and backward pass.
func WithStacks(summary *report.Summary, rows ...trace.Stack) *report.Summary {
	summary.Add(trace.Rows{Stacks: append(rows,
		Stack("backward", "running", "main train:12 backward@torch/_tensor.py"),
		Stack("forward", "running", "main train:11 _call_impl@torch/nn/modules/module.py forward:3"))})
	return summary
}

// LockStep is four ranks on two nodes whose clocks are an hour apart. Each 100 ms step has 60 of waiting, unless
// edit says otherwise.
func LockStep(steps int, edit func(rank int32, row *trace.Step)) (rows trace.Rows) {
	for rank := range int32(4) {
		l := NewLoop(fmt.Sprint("node", rank/2+1), rank)
		l.Now = int64(rank/2) * 3600 * Sec
		for range steps {
			row := l.Add(trace.Train, 100*Ms)
			row.DataNS, row.ForwardNS, row.BackwardNS, row.GPUWaitNS = new(10*Ms), new(10*Ms), new(20*Ms), new(60*Ms)
			row.Synchronized, row.WorldSize = new(true), new(int32(4))
			edit(rank, row)
		}
		rows.Steps = append(rows.Steps, l.Rows...)
	}
	return rows
}

// Unchanged is the edit for a healthy LockStep.
func Unchanged(int32, *trace.Step) {}

// OnGPU plays a script in which a step takes the host 1 ms and the GPU 10 ms.
// '.' is a step and 'S' one that synchronizes; 'e' and 'E' are evaluation likewise.
func OnGPU(rank int32, script string) *Loop {
	l, gpuFree := NewLoop("node1", rank), int64(0)
	for _, row := range script {
		kind, waits := trace.Train, row == 'S' || row == 'E'
		if row == 'e' || row == 'E' {
			kind = trace.Eval
		}
		gpuFree = max(gpuFree, l.Now) + 10*Ms
		ns := Ms
		if waits {
			ns = gpuFree - l.Now
		}
		l.Add(kind, ns).Synchronized = &waits
	}
	return l
}

// NamedRows has spans of every kind for 101 steps, and a loss that ends as NaN.
func NamedRows() (rows trace.Rows) {
	id := Process("node1", 0)
	for step := range int64(101) {
		loss := step * Ms
		if step == 0 {
			loss = 9 * Sec
		}
		rows.Spans = append(rows.Spans,
			trace.Span{Process: id, Kind: trace.RangeSpan, Name: "loss", DurationNS: loss, Step: &step},
			trace.Span{Process: id, Kind: trace.FrameworkSpan, Name: "FSDP::all_gather", DurationNS: 200 * Ms, Step: &step,
				Count: new(int64(32))},
			trace.Span{Process: id, Kind: trace.FrameworkSampleSpan, Name: "FSDP::all_gather (0)", DurationNS: Ms, Step: &step},
			trace.Span{Process: id, Kind: trace.PhaseSpan, Name: "forward", DurationNS: Ms, Step: &step})
	}
	rows.Spans = append(rows.Spans,
		trace.Span{Process: id, Kind: trace.CheckpointSpan, Name: "checkpoint", DurationNS: 4 * Sec})
	for n, value := range []float64{2, 5, 1, math.NaN()} {
		rows.Metrics = append(rows.Metrics, trace.Metric{Process: id, Name: "loss", Time: At(int64(n) * Sec), Value: value})
	}
	return rows
}

// Markup would break out of HTML, Markdown or a terminal's line, if it were not escaped.
const Markup = "</title><script>f()</script><img src=x>|[a](b)```\x1b[31m"

// Hostile is a job that has Markup in its command, and as the name of a range.
func Hostile() *report.Summary {
	m, l := Manifest("node1"), NewLoop("node1", 0).Train(Ms, Ms, Ms)
	m.Command = []string{"train", Markup}
	summary := OfManifests(m)
	summary.Add(trace.Rows{Steps: l.Rows,
		Spans: []trace.Span{{Process: l.ID, Kind: trace.RangeSpan, Name: Markup, DurationNS: Ms}}})
	return summary
}
