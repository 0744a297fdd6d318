package walltime

import (
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Steps up to openingSteps may turn out to be warm-up.
const openingSteps = 64

type saves struct{ Count, NS int64 }

func (p *process) noteSave(row *trace.Step, ns int64) {
	if ns > 0 {
		p.PendingSaves = saves{p.PendingSaves.Count + 1, p.PendingSaves.NS + ns}
	}
	if row.Kind == trace.Train && p.PendingSaves.Count > 0 {
		p.addSaves(min(max(row.Step, 0), openingSteps), p.PendingSaves)
		p.PendingSaves = saves{}
	}
}

func (p *process) addSaves(step int64, more saves) {
	if p.Saves == nil {
		p.Saves = map[int64]saves{}
	}
	p.Saves[step] = saves{p.Saves[step].Count + more.Count, p.Saves[step].NS + more.NS}
}

// longestSaves goes by one process, since the others wait for it.
func (s *Summary) longestSaves(r *model.Report) (longest model.Saves) {
	for _, rank := range r.Ranks {
		p := s.Processes[processID{rank.Host, rank.PID}]
		if p == nil {
			continue
		}
		var steady saves
		for step, some := range p.Saves {
			if step >= rank.Warmup {
				steady = saves{steady.Count + some.Count, steady.NS + some.NS}
			}
		}
		if ns := float64(steady.NS); ns > longest.NS {
			longest = model.Saves{Count: steady.Count, NS: ns, OfNS: ns + p.NS[training] + p.NS[evaluation] - float64(rank.WarmupNS)}
		}
	}
	return longest
}
