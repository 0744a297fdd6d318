package stacks

import "github.com/gpuprof/gpuprof/tracer/internal/hang"

// Signs gives what their stacks show of whether the job's Pythons are getting anywhere.
func (s *Source) Signs() map[int32]hang.Signs {
	pythons, all := s.pythons(), map[int32]hang.Signs{}
	othersTrain := anyTrains(pythons)
	for _, p := range pythons {
		if len(p.recent) == 0 {
			continue
		}
		latest := p.latest()
		signs := hang.Signs{
			MayTrain: p.hasTorch && s.isMain(p, othersTrain), InTorch: latest.usesTorch, AwaitsCell: latest.isDormant && latest.isNotebook,
			MovedAt: max(p.movedAt, p.bornAt),
		}
		signs.IsVaried, signs.Spins = p.judge()
		all[p.pid] = signs
	}
	return all
}
