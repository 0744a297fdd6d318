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
}

var (
	// A step reaches the writer at most six seconds after it ends, so publishing
	// every three keeps the loss to a SIGKILL under ten.
	urgent  = table.Policy{Every: 2900 * time.Millisecond, GroupRows: 2048, SealBytes: 1 << 20}
	samples = table.Policy{Every: 10 * time.Second, GroupRows: 4096, SealBytes: 3 << 20}
	detail  = table.Policy{Every: 10 * time.Second, GroupRows: 4096, SealBytes: 3 << 20, GivesWay: true}
	// Spans are most of the rows and wait for nothing, so they have time to spare.
	bulk = table.Policy{Every: 30 * time.Second, GroupRows: 4096, SealBytes: 3 << 20, GivesWay: true}
	// A capture's rows come all at once, and somebody may be waiting for them.
	captured = table.Policy{Every: time.Second, GroupRows: 16384, SealBytes: 3 << 20}
)

// firstTables is how many the first release had.
const firstTables = 8

// tables has one for each field of Rows. New ones go last.
var tables = table.Register(
	table.Of("steps", urgent, func(r *Rows) *[]Step { return &r.Steps }),
	table.Of("spans", bulk, func(r *Rows) *[]Span { return &r.Spans }),
	table.Of("calls", detail, func(r *Rows) *[]Call { return &r.Calls }),
	table.Of("windows", detail, func(r *Rows) *[]Window { return &r.Windows }),
	table.Of("gpu", samples, func(r *Rows) *[]GPU { return &r.GPU }),
	table.Of("host", samples, func(r *Rows) *[]Host { return &r.Host }),
	table.Of("ports", samples, func(r *Rows) *[]Port { return &r.Ports }),
	table.Of("metrics", samples, func(r *Rows) *[]Metric { return &r.Metrics }),
	table.Of("kernels", captured, func(r *Rows) *[]Kernel { return &r.Kernels }),
	table.Of("idle", captured, func(r *Rows) *[]Idle { return &r.Idle }),
	table.Of("operators", captured, func(r *Rows) *[]Operator { return &r.Operators }),
)
