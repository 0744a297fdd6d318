package steps

import (
	"cmp"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const recentSteps = 9

// Progress is how far a process has come, for telling a hang.
type Progress struct {
	trace.Progress
	// LastActive is when it last left a mark or made a call.
	LastActive int64
	// UsualStepNS is 0 until it has taken a few steps.
	UsualStepNS int64
	// Occupied means that it is in a checkpoint or an evaluation, which may take any time.
	Occupied bool
}

type progress struct {
	lastActive, fetches, passes, waits, collectives int64
	samplesCollectives                              bool
	// waiting is a wait that has begun on the training thread and not ended.
	waiting *event.Activity
	recent  [recentSteps]int64
}

func (p *process) track(e event.Event) {
	g := &p.progress
	switch {
	case e.Kind == event.Called:
		g.lastActive = p.now
		if e.Calls.Kind == "collective" && !e.Calls.Captured {
			g.collectives, g.samplesCollectives = g.collectives+e.Calls.Count, g.samplesCollectives || e.Sampled
		}
	case e.Kind == event.Gap || e.Kind == event.Joined:
		g.lastActive, g.samplesCollectives = p.now, true
	// A logger's own thread may go on reporting while training is stuck.
	case e.Thread != p.thread && (e.Kind == event.Reported || !p.inside(event.Backward)):
	case e.Kind == event.Waiting:
		g.lastActive, g.waiting = p.now, new(e.Activity)
		if e.Activity == event.Comm {
			g.waits++
		}
	case e.Kind == event.Begin || e.Kind == event.End || e.Kind == event.Blocked || e.Kind == event.Reported:
		g.lastActive = p.now
		// A checkpoint may hold waits and ranges of its own.
		if g.waiting != nil &&
			(*g.waiting == e.Activity || e.Kind != event.Blocked && e.Activity != event.Named && e.Kind != event.Reported) {
			g.waiting = nil
		}
		if e.Kind == event.Begin && e.Activity == event.Backward && !p.inside(event.Backward) {
			g.passes++
		}
		if e.Kind == event.Begin && e.Activity == event.Fetch {
			g.fetches++
		}
	}
}

func (p *process) currentPhase() string {
	switch {
	case p.progress.waiting != nil:
		return phaseNames[phaseOf[*p.progress.waiting]]
	case p.declared.evalDepth > 0:
		return trace.Eval
	case len(p.open) > 0:
		return phaseNames[phaseOf[p.open[len(p.open)-1].activity]]
	case p.backpropagates && !p.computed && (!p.fetches || p.fed && len(p.updates) == 0):
		return phaseNames[forward]
	}
	return phaseNames[other]
}

func isOccupying(phase string) bool { return phase == trace.Eval || phase == phaseNames[checkpoint] }

func (p *process) describe(ended bool) Progress {
	g, phase := &p.progress, p.currentPhase()
	now := Progress{
		Progress: trace.Progress{
			Host:    p.id.Host,
			PID:     p.id.PID,
			Rank:    p.id.Rank,
			Steps:   p.trainRows + int64(min(len(p.updates), 1)),
			Fetches: g.fetches, BackwardPasses: g.passes,
			Phase: phase,
			Ended: ended,
		},
		LastActive: g.lastActive, Occupied: !ended && isOccupying(phase),
	}
	// Gloo's collectives are seen only as waits.
	if n := cmp.Or(g.collectives, g.waits); !g.samplesCollectives && n > 0 {
		now.Collectives = &n
	}
	if p.trainRows >= 3 {
		now.UsualStepNS = median.High(g.recent[:min(p.trainRows, recentSteps)])
	}
	return now
}

// Progress describes each process that trains, and each that did and has ended since it was last called.
func (b *Builder) Progress() []Progress {
	all := b.ended
	b.ended = nil
	for _, p := range b.processes {
		if p.trains {
			all = append(all, p.describe(false))
		}
	}
	return all
}

// Marks is what any process's marks show so far.
type Marks struct {
	// HasBegun says that it has begun any phase, and Trains that it has begun a backward pass or an update.
	HasBegun, Trains bool
	// Thread is the one that its steps are of.
	Thread uint32
	// LastActive is 0 until it has left a mark or made a call.
	LastActive int64
	// Occupied is as in Progress.
	Occupied bool
	// Steps counts its training steps, with those whose rows are still held.
	Steps int64
}

// MarksOf takes a process that is running.
func (b *Builder) MarksOf(pid int32) Marks {
	p := b.processes[pid]
	if p == nil {
		return Marks{}
	}
	marks := Marks{HasBegun: p.started, Trains: p.trains, LastActive: p.progress.lastActive, Occupied: isOccupying(p.currentPhase())}
	marks.Steps = p.trainRows
	// Until then, the thread that is followed may only be a prefetcher.
	if p.trains || p.trainRows+p.evalRows > 0 {
		marks.Thread = p.thread
	}
	return marks
}
