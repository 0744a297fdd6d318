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
	Steps struct {
		Total    int
		Duration struct {
			P99NS float64 `json:"p99_ns"`
		}
	}
	Device struct {
		Kernels []struct {
			TotalNS float64 `json:"total_ns"`
		}
	}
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

func parseReport(text string) (r report) {
	check(json.Unmarshal([]byte(text), &r))
	return r
}

func (b *bench) reportOf(dir string) report {
	return parseReport(b.output(b.gpuprof, "report", "--format", "json", dir))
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
func (b *bench) finishProfiled(j *job, sampled bool) report {
	j.finish()
	r := b.reportOf(j.path(runDir))
	var err error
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
		return r
	}
	panic(failure{fmt.Errorf("%s: gpuprof %w; losses %v; unmeasured %v", j.title, err, r.Losses, r.Unmeasured)})
}

// statedCost is what a run says that its marks and probes took from a step, of all ranks together.
func statedCost(l *launch) time.Duration {
	var cost, steps int64
	l.scan(func(rows trace.Rows) {
		for _, step := range rows.Steps {
			cost, steps = cost+ptr.Deref(step.ProbeCostNS, 0)+ptr.Deref(step.SamplingCostNS, 0), steps+1
		}
	})
	return time.Duration(cost * int64(l.ranks) / max(steps, 1))
}

// scan reads a profiled job's run, which must have no damage.
func (l *launch) scan(visit func(trace.Rows)) {
	check(errors.Join(must(trace.Open(l.path(runDir))).Scan(visit)...))
}
