package captures

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// trainer is a process that has made a step, or whose hook has spoken of a capture.
type trainer struct {
	trace.Process
	// lastStep is -1 before the first.
	lastStep int64
	lastEnd  time.Time
	recent   pace
	// parts are those that its next rows may matter to.
	parts []*part
	// goneAt is when it was seen to have exited, or 0.
	goneAt int64
}

// part is one process's part in a capture.
type part struct {
	plan    pyhook.Plan
	trainer *trainer
	// The profiler touched the process from and until these times.
	from, until time.Time
	// touched are the training steps in that time.
	touched  []stepEnd
	beforeNS *int64
	after    pace

	// ended is the hook's last word on it.
	ended   *source.CaptureNotice
	problem string
	state   state
	summary *devicetime.Summary
	// isFlushed says that it has triggered a write of the manifest.
	isFlushed bool
}

type state int

const (
	running state = iota
	// stopped waits for the row that gives its first step a number.
	stopped
	beingRead
	done
)

type stepEnd struct {
	step int64
	at   time.Time
}

// patience is how many steps may go by before a hook that was to capture some is given up on.
func patience(plan pyhook.Plan) int64 { return 2*plan.Steps + 8 }

// add flags a row if a capture touched it.
func (t *trainer) add(row *trace.Step) {
	end := row.Start.Add(time.Duration(row.DurationNS))
	isTraining := row.Kind == trace.Train
	for _, p := range t.parts {
		// A row's start is rounded down to a microsecond, so it can only seem to end early.
		if end.After(p.from) && (p.state == running || row.Start.Before(p.until)) {
			row.Profiled = new(trace.Captured)
			if isTraining {
				p.touch(stepEnd{row.Step, end})
			}
		}
	}
	if !isTraining {
		return
	}
	t.Process, t.lastStep, t.lastEnd = row.Process, row.Step, end
	if row.Profiled != nil {
		return
	}
	t.recent.add(row)
	t.recent.keep(mostToCompare)
	for _, p := range t.parts {
		if end.After(p.from) {
			p.after.add(row)
		}
	}
	t.parts = slices.DeleteFunc(t.parts, func(p *part) bool { return len(p.after.durations) == mostToCompare })
}

func (p *part) touch(step stepEnd) {
	if len(p.touched) == 0 {
		p.beforeNS = p.trainer.recent.figure()
	}
	p.touched = append(p.touched, step)
	// A hook may see fewer steps than the probes, but it stops within its time limit.
	if p.state == running && int64(len(p.touched)) > patience(p.plan) && step.at.Sub(p.from) > longestCapture {
		p.until = step.at
		p.fail("its hook never said that it had ended")
	}
}

func (p *part) fail(why string) { p.problem, p.state = why, done }

// firstStep is the one that a time is in, once its row has come.
func (p *part) firstStep(inside time.Time) (step int64, isKnown bool) {
	later := lo.FilterMap(p.touched, func(s stepEnd, _ int) (int64, bool) { return s.step, s.at.After(inside) })
	if len(later) == 0 {
		return p.trainer.lastStep + 1, false
	}
	return slices.Min(later), true
}

func (p *part) describe(m *trace.Manifest) {
	c := trace.Capture{
		Number: p.plan.Number, Host: m.Host, PID: p.trainer.PID, Rank: p.trainer.Rank,
		Trigger: p.plan.Trigger, FirstStep: p.plan.First, StepBeforeNS: p.beforeNS, StepAfterNS: p.after.figure(),
		Request: lo.EmptyableToPtr(p.plan.Request),
	}
	problem := p.problem
	if p.ended != nil {
		c.PauseNS, problem = &p.ended.PauseNS, cmp.Or(problem, p.ended.Problem)
	}
	if p.summary != nil {
		p.summary.Describe(&c, m)
	}
	if c.Truncated {
		problem = cmp.Or(problem, "its trace was cut short, as by a full TMPDIR")
	}
	// The hook puts any remedy after a bar.
	problem, remedy, _ := strings.Cut(problem, " | ")
	c.Problem, c.Remedy = lo.EmptyableToPtr(problem), lo.EmptyableToPtr(remedy)
	m.Captures = append(m.Captures, c)
}
