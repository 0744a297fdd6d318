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
	Steps, DurationNS, SamplingCostNS int64
	Phases                            [phaseCount]int64
	AfterEval                         bool
}

// queue follows the steps whose work the GPU may not have finished.
type queue struct {
	// Anchored means that the GPU had caught up when Pending began. Otherwise
	// the next synchronize also waits for earlier work, and times nothing.
	Anchored bool
	Pending  stretch
}

// add gives the stretch that s completes, if it does.
func (q *queue) add(s *step) (done stretch, ok bool) {
	if s.EvalBefore != nil {
		// The pending steps' work ran on, unseen, during the evaluation.
		*q = queue{Anchored: *s.EvalBefore == synchronized, Pending: stretch{AfterEval: true}}
	}
	q.Pending.Steps++
	q.Pending.DurationNS += s.DurationNS
	q.Pending.SamplingCostNS += s.SamplingCostNS
	for i, ns := range &s.Phases {
		q.Pending.Phases[i] += max(ns, 0)
	}
	if s.Sync == ranAhead {
		return stretch{}, false
	}
	done, ok = q.Pending, q.Anchored && s.Sync == synchronized
	*q = queue{Anchored: s.Sync == synchronized}
	return done, ok
}
