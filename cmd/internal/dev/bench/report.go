package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// report is the part of gpuprof's JSON report that the benchmark reads.
type report struct {
	Steps      struct{ Total int }
	Calls      []call
	GPUs       []struct{}
	Overhead   trace.Overhead
	Losses     map[string]int64
	Unmeasured []trace.Unmeasured
}

type call struct {
	API       string
	Count     int
	Estimated bool
	CountLow  int     `json:"count_low"`
	CountHigh int     `json:"count_high"`
	P50NS     float64 `json:"p50_ns"`
}

func (b *bench) reportOf(l *launch) (r report, err error) {
	text, err := b.output(b.gpuprof, "report", "--format", "json", l.path(runDir))
	if err != nil {
		return r, err
	}
	err = json.Unmarshal([]byte(text), &r)
	return r, err
}

func (r report) launches() call {
	for _, c := range r.Calls {
		if c.API == "cuLaunchKernel" {
			return c
		}
	}
	return call{}
}

// finishProfiled ends a job, and fails unless gpuprof did for it all that it
// would for a real one: a profiler that records nothing is very cheap.
func (b *bench) finishProfiled(j *job, sampled bool) (report, error) {
	if err := j.finish(); err != nil {
		return report{}, err
	}
	r, err := b.reportOf(j.launch)
	if err != nil {
		return r, err
	}
	switch launches := r.launches(); {
	case j.trains() && r.Steps.Total < j.done*j.ranks:
		err = fmt.Errorf("recorded %d of %d steps", r.Steps.Total, j.done*j.ranks)
	case j.isBlind && launches.Count > 0:
		err = errors.New("had eBPF after all")
	case !j.isBlind && j.launches() && launches.Count == 0:
		err = errors.New("recorded no launch")
	case !j.isBlind && sampled && !launches.Estimated:
		err = errors.New("never sampled the launches")
	case len(r.GPUs) != j.ranks:
		err = fmt.Errorf("saw %d of %d GPUs", len(r.GPUs), j.ranks)
	default:
		return r, nil
	}
	return r, fmt.Errorf("%s: gpuprof %w; losses %v; unmeasured %v", j.title, err, r.Losses, r.Unmeasured)
}

// statedCost is what a run says that its marks and probes took from a step, of all ranks together.
func statedCost(l *launch) (time.Duration, error) {
	run, err := trace.Open(l.path(runDir))
	if err != nil {
		return 0, err
	}
	var cost, steps int64
	damaged := run.Scan(func(rows trace.Rows) {
		for _, step := range rows.Steps {
			cost, steps = cost+ptr.Deref(step.ProbeCostNS, 0)+ptr.Deref(step.SamplingCostNS, 0), steps+1
		}
	})
	return time.Duration(cost * int64(l.ranks) / max(steps, 1)), errors.Join(damaged...)
}
