package captures

import (
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Steps before a capture are compared with those after it, with so many on each side.
const fewestToCompare, mostToCompare = 5, 50

// pace is some steps that no capture touched.
type pace struct {
	durations []int64
	totalNS   int64
	// runsAhead means that some step was not timed on its card and did not wait for it, so that single steps say little.
	runsAhead bool
}

func (p *pace) add(step *trace.Step) {
	p.durations, p.totalNS = append(p.durations, step.TimeNS()), p.totalNS+step.TimeNS()
	p.runsAhead = p.runsAhead || step.DeviceDurationNS == nil && step.Synchronized != nil && !*step.Synchronized
}

// keep drops all but the latest n.
func (p *pace) keep(n int) {
	for len(p.durations) > n {
		p.durations, p.totalNS = p.durations[1:], p.totalNS-p.durations[0]
	}
}

// usual is the time of a step, or 0 if there is none.
func (p *pace) usual() int64 {
	switch n := len(p.durations); {
	case n == 0:
		return 0
	case p.runsAhead:
		return p.totalNS / int64(n)
	default:
		return median.High(p.durations)
	}
}

// figure is usual, or nil for too few steps.
func (p *pace) figure() *int64 {
	if len(p.durations) < fewestToCompare {
		return nil
	}
	return new(p.usual())
}
