package calls

import (
	"cmp"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Launches are too many to probe each, so a step's row does not know how long they blocked in a full queue.
// Their latencies hint at it, over the whole run. With no GPU's clock to say more, the report moves that time to gpu_wait.
const (
	usualLaunchNS, blockedLaunchNS = 10e3, 40e3
	// A queue is full only on a busy card. With no word from the cards, it takes more of a step to be sure.
	busyPct                  = 70
	leastShare, plainlyShare = 0.02, 0.10
)

func blockedNS(row *trace.Call) (ns float64) {
	for i := range min(len(row.LatencyNS), len(row.LatencyCount)) {
		if row.LatencyNS[i] >= blockedLaunchNS {
			ns += float64(row.LatencyCount[i]) * (float64(row.LatencyNS[i]) - usualLaunchNS)
		}
	}
	return ns
}

// afterWarmup counts the steps whose blocked launches are averaged.
func afterWarmup(rank model.Rank) float64 {
	return float64(min(rank.Steps-rank.Warmup, rank.LaterSteps()))
}

func (s *Summary) addLaunchWaits(r *model.Report) {
	steps := lo.SumBy(r.Ranks, afterWarmup)
	// An import's rows have these waits already.
	if r.Job.Imported || r.Steps.IsOnDevice() || r.Steps.HostDuration == nil || steps <= 0 {
		return
	}
	blocked, totalNS := map[string]float64{}, 0.0
	for _, phase := range model.PhaseNames {
		for _, rank := range r.Ranks {
			if p := s.Processes[rank.ID()]; p != nil && phase != "gpu_wait" {
				blocked[phase] += p.blockedAfter(rank.Warmup, phase) / steps
			}
		}
		blocked[phase] = min(blocked[phase], r.Steps.PhaseNS(phase))
		totalNS += blocked[phase]
	}
	busy, share := r.BusyPct(), totalNS/float64(max(r.Steps.HostDuration.MeanNS, 1))
	if busy == nil && share < plainlyShare || busy != nil && (*busy < busyPct || share < leastShare) {
		return
	}
	moveToWait(&r.Steps, blocked, totalNS)
	for i, rank := range r.Ranks {
		// Ranks are compared by this, so it must be more than a guess.
		if p := s.Processes[rank.ID()]; p != nil && (busy != nil || !p.SampledLaunches) {
			p.moveToWait(&r.Ranks[i])
		}
	}
}

func moveToWait(steps *model.Steps, blocked map[string]float64, totalNS float64) {
	wait := cmp.Or(steps.Phases["gpu_wait"], &model.Phase{})
	for _, name := range model.PhaseNames {
		if phase := steps.Phases[name]; blocked[name] > 0 {
			kept := 1 - blocked[name]/steps.PhaseNS(name)
			wait.SharePct += phase.SharePct * (1 - kept)
			phase.SharePct *= kept
			reshape(phase, func(ns float64) float64 { return ns * kept })
		}
	}
	reshape(wait, func(ns float64) float64 { return ns + totalNS })
	steps.Phases["gpu_wait"], steps.LaunchWaitNS = wait, new(stats.Round(totalNS))
}

func reshape(phase *model.Phase, change func(ns float64) float64) {
	times := []*int64{&phase.MeanNS, &phase.P50NS, &phase.P95NS, &phase.P99NS, &phase.MaxNS}
	if phase.Histogram != nil {
		for i := range phase.Histogram.NS {
			times = append(times, &phase.Histogram.NS[i])
		}
	}
	for _, ns := range times {
		*ns = stats.Round(change(float64(*ns)))
	}
}

func (p *process) moveToWait(rank *model.Rank) {
	waitNS := ptr.Deref(rank.PhasesNS["gpu_wait"], 0)
	for phase := range p.BlockedNS {
		if own := rank.PhasesNS[phase]; own != nil && phase != "gpu_wait" {
			moved := min(stats.Round(p.blockedAfter(rank.Warmup, phase)/max(afterWarmup(*rank), 1)), *own)
			rank.PhasesNS[phase], waitNS = new(*own-moved), waitNS+moved
		}
	}
	rank.PhasesNS["gpu_wait"] = &waitNS
}
