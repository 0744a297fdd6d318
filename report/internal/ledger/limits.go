package ledger

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
)

const (
	// A measured loss predicts the gain to within tolerance.
	tolerance = 0.1
	// A loader that works ahead, and is still waited for in saturatedShare of a step, can go no faster.
	saturatedShare = 0.05
	// The pace of a loader's workers comes from samples, and may be paceError too slow.
	paceError = 0.05
)

// The limits that may take over once a loss is fixed.
const (
	LoaderLimit = "loader"
	HostLimit   = "host"
)

// allowForNextLimits makes an upper bound of each loss whose fix would leave something else to set the pace.
func (a *account) allowForNextLimits() {
	loaderNS := a.loaderPaceNS()
	a.uncoverHiddenTime(loaderNS)
	for _, l := range a.losses {
		// The fix falls short if a step cannot be as short as this.
		fixedNS := a.meanNS - (1-tolerance)*l.MeanNS
		switch {
		case !l.isInput() && l.MeanNS > 0 && loaderNS > fixedNS:
			l.IsBound, l.NextLimit, l.FloorNS = true, LoaderLimit, (1-paceError)*loaderNS
		case a.hostPaceNS(l) > fixedNS:
			l.IsBound, l.NextLimit = true, HostLimit
		}
	}
}

// loaderPaceNS is how long a step's batches take to make beside the training thread, or 0 if they are not made there.
func (a *account) loaderPaceNS() float64 {
	workers, _ := a.loaderWorkers()
	for _, l := range a.losses {
		if l.Cause == "input_bound" && (workers > 0 || l.Reason == Prefetched) && l.MeanNS >= saturatedShare*a.meanNS {
			return a.meanNS - a.lost("stall", "epoch_stalls", "checkpoint_stalls")
		}
	}
	if workers == 0 {
		return 0
	}
	working := profile.Where(a.Profile, func(s *model.Sampled) bool { return s.IsSteady && s.IsWorker && !s.IsIdle })
	// Workers that start an epoch, or stall, are not at their usual pace.
	ns := profile.SumNS(working)/float64(workers) - a.lost("stall", "epoch_stalls")
	return min(ns, a.meanNS)
}

// hostPaceNS is the host's own time in a step, which a loss on the card hides. It is 0 for any other loss.
func (a *account) hostPaceNS(l *Loss) float64 {
	isOnCard := slices.Contains([]string{"exposed_comm", "no_tensor_cores", "costly_optimizer"}, l.Cause) ||
		l.Cause == "straggler" && slices.Contains(cardWork, l.Phase)
	if !isOnCard || !a.UsesGPU() || a.Steps.HostDuration == nil || l.MeanNS == 0 {
		return 0
	}
	ownNS := float64(a.Steps.HostDuration.MeanNS) - a.Steps.PhaseNS("gpu_wait") - a.Steps.PhaseNS("comm")
	if l.Cause == "straggler" {
		// The slow rank's own delay is in the mean over ranks, and goes with the fix.
		ownNS -= l.MeanNS / float64(a.WorldSize())
	}
	return ownNS
}

// uncoverHiddenTime is for the longest delay on the host, if the card's backlog hides a part of it. Once the delay is
// gone, that backlog may hide the host's other delays instead, so their time is this one's too, as an upper bound.
// It does not if the loop synchronizes between them, which leaves no trace while the card is idle.
func (a *account) uncoverHiddenTime(loaderNS float64) {
	gain := func(l *Loss) float64 {
		if l.isInput() {
			return l.MeanNS
		}
		return min(l.MeanNS, a.meanNS-loaderNS)
	}
	delays := slices.DeleteFunc(slices.Clone(a.losses), func(l *Loss) bool {
		return l.hostNS == 0 && l.Cause != "host_bound" && l.Cause != "launch_bound"
	})
	slices.SortStableFunc(delays, func(x, y *Loss) int { return cmp.Compare(gain(y), gain(x)) })
	if len(delays) < 2 || !a.hasDevice {
		return
	}
	longest, othersNS := delays[0], lo.SumBy(delays[1:], func(l *Loss) float64 { return l.MeanNS })
	hiddenNS := min(longest.hostNS-longest.MeanNS, othersNS)
	if hiddenNS <= tolerance*(longest.MeanNS+hiddenNS) {
		return
	}
	for _, other := range delays[1:] {
		other.scale(1 - hiddenNS/othersNS)
	}
	longest.MeanNS += hiddenNS
	longest.NS, longest.IsBound = longest.MeanNS/cmp.Or(longest.weight, 1), true
}

func (l *Loss) isInput() bool {
	return l.Phase == "data" || l.Cause == "input_bound" || l.Cause == "epoch_stalls"
}

func (l *Loss) scale(by float64) { l.NS, l.MeanNS = by*l.NS, by*l.MeanNS }
