package recorders

import (
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// overhead has the probe figures of the recorder whose probes cost the most,
// and the most that any recorder took for itself.
func overhead(manifests []trace.Manifest) model.Overhead {
	var worst model.Overhead
	var cpu, rss *int64
	for i, m := range manifests {
		if next := probeCost(m.Overhead); i == 0 || worse(next, worst) {
			worst = next
		}
		cpu, rss = stats.Larger(cpu, m.Overhead.RecorderCPUNS), stats.Larger(rss, m.Overhead.RecorderMaxRSSBytes)
	}
	worst.RecorderCPUNS, worst.RecorderMaxRSSBytes = cpu, rss
	return worst
}

func probeCost(o trace.Overhead) model.Overhead {
	o.BudgetPct, o.UnsampledPct = stats.Finite(o.BudgetPct), stats.Finite(o.UnsampledPct)
	o.ProbePct, o.PeakProbePct = stats.Finite(o.ProbePct), stats.Finite(o.PeakProbePct)
	overran := o.BudgetPct != nil && o.UnsampledPct != nil && *o.UnsampledPct > *o.BudgetPct
	return model.Overhead{Overhead: o, UnsampledOverBudget: overran}
}

func worse(a, b model.Overhead) bool {
	if a.UnsampledOverBudget != b.UnsampledOverBudget {
		return a.UnsampledOverBudget
	}
	return a.ProbePct != nil && (b.ProbePct == nil || *a.ProbePct > *b.ProbePct)
}
