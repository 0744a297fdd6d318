package steps

import "github.com/gpuprof/gpuprof/tracer/trace"

// syncState is how a row stood towards the GPU.
type syncState uint8

const (
	noCUDA syncState = iota
	ranAhead
	synchronized
)

func syncOf(row *trace.Step) syncState {
	switch {
	case row.Synchronized == nil:
		return noCUDA
	case *row.Synchronized:
		return synchronized
	}
	return ranAhead
}

// stretch is the steps from after one synchronize through the next.
type stretch struct {
	steps, durationNS, samplingCostNS int64
	phases                            [phaseCount]int64
	afterEval                         bool
}

// queue follows the steps whose work the GPU may not have finished.
type queue struct {
	// anchored means that the GPU had caught up when pending began. Otherwise
	// the next synchronize also waits for earlier work, and times nothing.
	anchored bool
	pending  stretch
}

// add gives the stretch that s completes, if it does.
func (q *queue) add(s *step) (done stretch, ok bool) {
	if s.evalBefore != nil {
		// The pending steps' work ran on, unseen, during the evaluation.
		*q = queue{anchored: *s.evalBefore == synchronized, pending: stretch{afterEval: true}}
	}
	q.pending.steps++
	q.pending.durationNS += s.durationNS
	q.pending.samplingCostNS += s.samplingCostNS
	for i, ns := range &s.phases {
		q.pending.phases[i] += max(ns, 0)
	}
	if s.sync == ranAhead {
		return stretch{}, false
	}
	done, ok = q.pending, q.anchored && s.sync == synchronized
	*q = queue{anchored: s.sync == synchronized}
	return done, ok
}
