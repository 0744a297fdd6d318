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

// tables has one for each field of Rows. New ones go last.
var tables = table.Register(
	table.Of("steps", urgent, func(r *Rows) *[]Step { return &r.Steps }, endOfStep),
	table.Of("spans", bulk, func(r *Rows) *[]Span { return &r.Spans }, endOfSpan),
	table.Of("calls", detail, func(r *Rows) *[]Call { return &r.Calls }, func(r *Call) time.Time { return r.Start }),
	table.Of("windows", detail, func(r *Rows) *[]Window { return &r.Windows }, func(r *Window) time.Time { return r.Start }),
	table.Of("gpu", samples, func(r *Rows) *[]GPU { return &r.GPU }, func(r *GPU) time.Time { return r.Time }),
	table.Of("host", samples, func(r *Rows) *[]Host { return &r.Host }, func(r *Host) time.Time { return r.Time }),
	table.Of("ports", samples, func(r *Rows) *[]Port { return &r.Ports }, func(r *Port) time.Time { return r.Time }),
	table.Of("metrics", samples, func(r *Rows) *[]Metric { return &r.Metrics }, func(r *Metric) time.Time { return r.Time }),
	table.Of("kernels", captured, func(r *Rows) *[]Kernel { return &r.Kernels }, atOnce),
	table.Of("idle", captured, func(r *Rows) *[]Idle { return &r.Idle }, atOnce),
	table.Of("operators", captured, func(r *Rows) *[]Operator { return &r.Operators }, atOnce),
	table.Of("stacks", detail, func(r *Rows) *[]Stack { return &r.Stacks }, func(r *Stack) time.Time { return r.Start }),
)

func endOfStep(r *Step) time.Time { return r.Start.Add(time.Duration(r.DurationNS)) }
func endOfSpan(r *Span) time.Time { return r.Start.Add(time.Duration(r.DurationNS)) }

// atOnce makes a row overdue from the start.
func atOnce[Row any](*Row) time.Time { return time.Time{} }
