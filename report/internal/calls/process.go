package calls

import (
	"math"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// process has what tells ranks apart, of the calls in training steps. The floats are scaled up for sampling.
type process struct {
	// BlockedNS is the time that launches waited for room in the queue, by phase.
	BlockedNS map[string]float64
	// OpeningNS is the same for each step that may turn out to be warm-up, in which a launch may load its kernel.
	OpeningNS       map[opening]float64
	SampledLaunches bool

	Sends, Receives, SendsInBackward float64
	// StepsThatSend is scaled too, where only some steps were looked at.
	StepsThatSend float64
	LastThatSent  int64
}

type opening struct {
	Step  int64
	Phase string
}

func (s *Summary) addToProcess(row *trace.Call, scale float64) {
	isSend, isReceive := row.API == "ncclSend", row.API == "ncclRecv"
	id, phase := row.ID(), ptr.Deref(row.Phase, "other")
	if !isSend && !isReceive && row.Kind != "launch" || !stats.HasRoom(s.Processes, id, model.MaxProcesses) {
		return
	}
	p, count := stats.Entry(&s.Processes, id), scale*float64(row.Count)
	if p.BlockedNS == nil {
		p.BlockedNS, p.OpeningNS = map[string]float64{}, map[opening]float64{}
	}
	switch {
	case isReceive:
		p.Receives += count
	case isSend:
		p.Sends += count
		if phase == "backward" {
			p.SendsInBackward += count
		}
		if *row.Step != p.LastThatSent {
			p.StepsThatSend, p.LastThatSent = p.StepsThatSend+scale, *row.Step
		}
	default:
		ns := scale * blockedNS(row)
		if p.BlockedNS[phase] += ns; ns > 0 && *row.Step < model.OpeningSteps {
			p.OpeningNS[opening{*row.Step, phase}] += ns
		}
		p.SampledLaunches = p.SampledLaunches || row.Coverage != 1
	}
}

func (p *process) merge(o *process) {
	for phase, ns := range o.BlockedNS {
		p.BlockedNS[phase] += ns
	}
	for at, ns := range o.OpeningNS {
		p.OpeningNS[at] += ns
	}
	p.SampledLaunches = p.SampledLaunches || o.SampledLaunches
	p.Sends += o.Sends
	p.Receives += o.Receives
	p.SendsInBackward += o.SendsInBackward
	p.StepsThatSend += o.StepsThatSend
}

// blockedAfter leaves out so many steps of warm-up.
func (p *process) blockedAfter(warmup int64, phase string) float64 {
	ns := p.BlockedNS[phase]
	for step := range warmup {
		ns -= p.OpeningNS[opening{step, phase}]
	}
	return max(ns, 0)
}

// isPipeline tells a pipeline's stages from the other users of ncclSend and ncclRecv. A checkpoint sends in few steps,
// a gather or a scatter goes one way, and an all-to-all between experts is alike on all ranks and part of the backward pass.
func (s *Summary) isPipeline(ranks []model.Rank) bool {
	inBackward, fewest, most := true, math.Inf(1), 0.0
	for _, rank := range ranks {
		if rank.Rank == nil || rank.Steps < 2 {
			continue
		}
		p, steps := s.Processes[rank.ID()], float64(rank.LaterSteps())
		if p == nil || p.Receives == 0 || p.StepsThatSend < steps/2 {
			return false
		}
		inBackward = inBackward && p.SendsInBackward > 0
		fewest, most = min(fewest, p.Sends/steps), max(most, p.Sends/steps)
	}
	const alike = 1.25
	return most > 0 && (!inBackward || most > alike*fewest)
}
