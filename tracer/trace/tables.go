package trace

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/table"
)

// Rows is a batch of rows. Those of each process, card, node and port are in time order.
type Rows struct {
	Steps   []Step
	Spans   []Span
	Calls   []Call
	Windows []Window
	GPU     []GPU
	Host    []Host
	Ports   []Port
	Metrics []Metric
	// These come from captures.
	Kernels   []Kernel
	Idle      []Idle
	Operators []Operator

	Stacks []Stack
	Peaks  []Peak
}

// A SIGKILL may lose 10 s of steps and 60 s of the rest. Each Within leaves time for the write.
var (
	// A step reaches the writer at most six seconds after it ends, and mostly within one.
	urgent = table.Policy{
		Every: 2900 * time.Millisecond, Within: 9 * time.Second, GroupRows: 2048, SealBytes: 1 << 20, OftenSealBytes: 96 << 10,
	}
	samples = table.Policy{
		Every: 10 * time.Second, Within: 58 * time.Second, GroupRows: 4096, SealBytes: 3 << 20, OftenSealBytes: 256 << 10,
	}
	detail = table.Policy{
		Every: 10 * time.Second, Within: 58 * time.Second, GroupRows: 4096, SealBytes: 3 << 20, OftenSealBytes: 256 << 10, GivesWay: true,
	}
	// Spans are most of the rows and wait for nothing, so they have time to spare.
	bulk = table.Policy{
		Every: 30 * time.Second, Within: 58 * time.Second, GroupRows: 4096, SealBytes: 3 << 20, OftenSealBytes: 256 << 10, GivesWay: true,
	}
	// A capture's rows come all at once, and somebody may be waiting for them.
	captured = table.Policy{Every: time.Second, GroupRows: 16384, SealBytes: 3 << 20, OftenSealBytes: 256 << 10}
)

// firstTables is how many the first release had.
const firstTables = 8

// Tables describes each field of Rows, for gpuprof's own writer. New ones go last.
var Tables = []table.Table[Rows]{
	table.Of("steps", urgent, func(r *Rows) *[]Step { return &r.Steps }, func(r *Step) Key {
		return r.key(r.Start, r.DurationNS, &r.Kind, &r.Step)
	}),
	table.Of("spans", bulk, func(r *Rows) *[]Span { return &r.Spans }, func(r *Span) Key {
		return r.key(r.Start, r.DurationNS, r.StepKind, r.Step)
	}),
	table.Of("calls", detail, func(r *Rows) *[]Call { return &r.Calls }, func(r *Call) Key {
		return r.key(r.Start, 0, r.StepKind, r.Step)
	}),
	table.Of("windows", detail, func(r *Rows) *[]Window { return &r.Windows }, func(r *Window) Key {
		return r.key(r.Start, 0, nil, nil)
	}),
	table.Of("gpu", samples, func(r *Rows) *[]GPU { return &r.GPU }, func(r *GPU) Key { return r.key(r.Time) }),
	table.Of("host", samples, func(r *Rows) *[]Host { return &r.Host }, func(r *Host) Key { return r.key(r.Time) }),
	table.Of("ports", samples, func(r *Rows) *[]Port { return &r.Ports }, func(r *Port) Key { return r.key(r.Time) }),
	table.Of("metrics", samples, func(r *Rows) *[]Metric { return &r.Metrics }, func(r *Metric) Key {
		return r.key(r.Time, 0, nil, r.Step)
	}),
	table.Of("kernels", captured, func(r *Rows) *[]Kernel { return &r.Kernels }, func(r *Kernel) Key {
		return r.captureKey(r.Start, r.Step)
	}),
	table.Of("idle", captured, func(r *Rows) *[]Idle { return &r.Idle }, func(r *Idle) Key {
		return r.captureKey(time.Time{}, r.Step)
	}),
	table.Of("operators", captured, func(r *Rows) *[]Operator { return &r.Operators }, func(r *Operator) Key {
		return r.captureKey(time.Time{}, nil)
	}),
	table.Of("stacks", detail, func(r *Rows) *[]Stack { return &r.Stacks }, func(r *Stack) Key {
		key := Key{Host: r.Host, PID: r.TrainerPID, Rank: r.Rank, Start: r.Start}
		if r.StepKind != nil && *r.StepKind == Train && r.Step != nil && r.LastStep != nil {
			key.FirstStep, key.LastStep = r.Step, r.LastStep
		}
		return key
	}),
	table.Of("peaks", samples, func(r *Rows) *[]Peak { return &r.Peaks }, func(r *Peak) Key {
		return r.key(r.Time, 0, r.StepKind, r.Step)
	}),
}

// Key is whose a row is and when, whatever its table.
type Key = table.Key

func (o *Origin) key(at time.Time) Key { return Key{Host: o.Host, OfNode: true, Start: at} }

// key takes a step of no kind for a training step.
func (p *Process) key(start time.Time, durationNS int64, stepKind *string, step *int64) Key {
	if stepKind != nil && *stepKind != Train {
		step = nil
	}
	key := Key{Host: p.Host, PID: p.PID, Rank: p.Rank, Start: start, DurationNS: durationNS}
	key.FirstStep, key.LastStep = step, step
	return key
}

func (p *Process) captureKey(start time.Time, step *int64) Key {
	key := p.key(start, 0, nil, step)
	key.OfCapture = true
	return key
}

// Len counts the rows of all tables.
func (r Rows) Len() (n int) {
	for _, t := range Tables {
		n += t.Count(&r)
	}
	return n
}

// Append adds the rows of another batch.
func (r *Rows) Append(more Rows) {
	for _, t := range Tables {
		t.Append(r, &more)
	}
}

// Filter gives the rows that keep accepts. It overwrites the batch's own.
func (r Rows) Filter(keep func(Key) bool) Rows {
	for _, t := range Tables {
		t.Filter(&r, keep)
	}
	return r
}
