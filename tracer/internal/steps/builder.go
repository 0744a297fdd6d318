// Package steps turns a time-ordered stream of events into rows. It is a pure
// function of that stream; docs/steps.md gives the rules in words.
package steps

import (
	"slices"
	"sort"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Stats counts what the rows lack.
type Stats struct {
	// BrokenSteps were open when events were lost or when they outgrew maxPending.
	BrokenSteps int64
	// UnpairedMarks began and never ended, or the reverse, with no word of a loss from their source.
	UnpairedMarks int64
	// DroppedSpans belonged to steps with more than maxSpans intervals, or were ranges beyond a limit or open at a gap.
	DroppedSpans int64
	// ForeignFetches were made on a thread other than the training thread.
	ForeignFetches int64
	// So were BackgroundSaves, and the declared steps and evaluations in ForeignMarks.
	BackgroundSaves, ForeignMarks int64
	// QueuedRows is the most that were still waiting for the GPU when their process ended.
	QueuedRows int64
	// UnfinishedBatches is the most micro-batches that a process had begun when it ended with no update.
	UnfinishedBatches int64
}

// Builder builds the rows of every process of one recorder.
type Builder struct {
	// OnRow, if set, hears of each step as its row is emitted.
	OnRow func(Timeline)

	origin    trace.Origin
	epoch     time.Time
	processes map[int32]*process
	rows      trace.Rows
	stats     Stats
	canvas    canvas
	// ended have trained, and have yet to be told of by Progress.
	ended []Progress
}

// NewBuilder makes a builder for events whose time zero is epoch.
func NewBuilder(origin trace.Origin, epoch time.Time) *Builder {
	return &Builder{origin: origin, epoch: epoch, processes: map[int32]*process{}}
}

// Add takes the next event.
func (b *Builder) Add(e event.Event) {
	if e.Kind == event.Tick {
		for _, p := range b.processes {
			p.eachLane(func(lane *process) { lane.tick(e.Time) })
			p.releaseRows(false)
		}
		return
	}
	p := b.processes[e.PID]
	if p == nil {
		p = &process{out: b, id: trace.Process{Origin: b.origin, PID: e.PID}, held: &holding{}}
		b.processes[e.PID] = p
	}
	if (e.Kind == event.Exit || e.Kind == event.Exec) && p.trains && len(b.ended) < maxThreads {
		b.ended = append(b.ended, p.describe(true))
	}
	p.route(e)
	if e.Kind == event.Exit {
		delete(b.processes, e.PID)
	}
}

// Finish ends every process that is still running.
func (b *Builder) Finish() {
	for pid, p := range b.processes {
		b.Add(event.Event{Kind: event.Exit, PID: pid, Time: p.now})
	}
}

// Take returns the rows made since it was last called.
func (b *Builder) Take() trace.Rows {
	rows := b.rows
	b.rows = trace.Rows{Steps: roomFor(rows.Steps), Spans: roomFor(rows.Spans), Calls: roomFor(rows.Calls)}
	return rows
}

// roomFor expects as many rows as last time: growing a slice of rows costs more
// than making them.
func roomFor[T any](last []T) []T { return slices.Grow([]T(nil), len(last)+len(last)/8) }

// Stats returns the counts so far.
func (b *Builder) Stats() Stats { return b.stats }

func (b *Builder) wallTime(ns int64) time.Time {
	return b.epoch.Add(time.Duration(ns)).Truncate(time.Microsecond).UTC()
}

// Timeline is a step's phases on the events' clock. Unlike its spans, it has them all however many they are.
type Timeline struct {
	PID        int32
	Thread     uint32
	Kind       string
	Step       int64
	Start, End int64
	// NS is its length, on the GPU's clock if it has that.
	NS     int64
	Phases []PhaseEnd
}

// PhaseEnd ends a stretch in one phase, which began where the one before it ended.
type PhaseEnd struct {
	Name string
	End  int64
}

// PhaseAt takes a time from Start up to End.
func (t *Timeline) PhaseAt(at int64) string {
	return t.Phases[sort.Search(len(t.Phases)-1, func(i int) bool { return at < t.Phases[i].End })].Name
}

func (p *process) timelineOf(row *heldRow) Timeline {
	t := Timeline{
		PID: p.id.PID, Thread: row.thread, Kind: row.kind, Step: row.number,
		Start: row.whole.start, End: row.whole.end, NS: row.step.TimeNS(), Phases: make([]PhaseEnd, len(row.phases)),
	}
	for i, s := range row.phases {
		t.Phases[i] = PhaseEnd{phaseNames[s.phase], s.end}
	}
	return t
}
