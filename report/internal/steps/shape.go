package steps

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A stall takes stallFactor times the median step, and leastStall more.
	stallFactor, leastStall = 5, int64(250 * time.Millisecond)
	// More than fewStalls, and than one in stepsPerStall, are a cost of the usual kind. So are three that come close together.
	fewStalls, stepsPerStall, leastStepsPerStall = 5, 500, 12
	// With fewer steps than this in each, new optimizers are how the loop works, as in meta-learning.
	leastStretchSteps = 5
	// An epoch's start that waits unlikeEpoch times as long as the others has another cause.
	unlikeEpoch = 4
)

func (g *group) stretches(steps *model.Steps) []int64 {
	for _, p := range g.members {
		if n := int64(len(p.StretchStarts)); n > 0 && n < maxStretches && leastStretchSteps*n <= steps.Count {
			// Optimizers that take turns, as a GAN's may, are each new once, at the start.
			starts := []int64{0}
			for _, start := range p.StretchStarts {
				if start-starts[len(starts)-1] >= leastStretchSteps {
					starts = append(starts, start)
				}
			}
			if len(starts) > 1 {
				return starts
			}
		}
	}
	return nil
}

func (g *group) epochs() (epochs model.Epochs) {
	var all, starts, startNS, others, otherNS, processes float64
	for _, p := range g.members {
		all += float64(p.Own.count())
		if data := p.Phases[dataPhase].durations(true); data.Count() > 0 {
			starts, startNS, processes = starts+float64(p.Epochs), startNS+float64(p.EpochDataNS), processes+1
			// One stall that falls on the start of an epoch is not every epoch's.
			if rest := float64(p.EpochDataNS-p.LongestEpochNS) / float64(max(p.Epochs-1, 1)); p.Epochs > 1 && float64(p.LongestEpochNS) > unlikeEpoch*rest {
				startNS -= float64(p.LongestEpochNS) - rest
			}
			others, otherNS = others+float64(data.Count()-p.Epochs), otherNS+data.Total-float64(p.EpochDataNS)
		}
	}
	// With about a step to an epoch, there is nothing to compare.
	if starts == 0 || others < starts {
		return epochs
	}
	return model.Epochs{Share: starts / all, Count: starts / processes, ExcessNS: max(startNS/starts-otherNS/others, 0)}
}

// stalls are the few long steps that stand clear of the rest, longest first.
func (c *course) stalls(steps *model.Steps) []model.Stall {
	long := c.unexplained(steps)
	least := max(leastStall, (stallFactor-1)*steps.Duration.P50NS)
	few := max(2, min(fewStalls, steps.Steady/leastStepsPerStall), steps.Steady/stepsPerStall)
	for _, shortest := range slices.Backward(long) {
		if shortest.ExcessNS < least {
			continue
		}
		// Steps of about its size count with it, or a recurring cost near the limit would pass for a few stalls.
		alike := lo.CountBy(long, func(step model.Stall) bool { return 2*step.ExcessNS >= shortest.ExcessNS })
		if int64(alike) <= few && alike < maxSlowest {
			return long[:alike]
		}
	}
	return nil
}

// unexplained gives the slowest steps, longest first, less those that have a reason of their own to be long.
func (c *course) unexplained(steps *model.Steps) (long []model.Stall) {
	usual, median := usualPhases(steps), steps.Duration.P50NS
	for i := range c.Clean {
		t := &c.Clean[i].timed
		slow, excess := c.explain(t, &usual), (t.DurationNS-median)*t.Steps
		isExplained := slow.Phase == "checkpoint" || slices.Contains(steps.Stretches, t.Step) ||
			t.StartsEpoch && slow.Phase == "data" && steps.Epochs.Count >= 2 && float64(excess) <= 2*unlikeEpoch*steps.Epochs.ExcessNS
		if !isExplained {
			slow.GrewNS *= t.Steps
			long = append(long, model.Stall{SlowStep: slow, ExcessNS: excess})
		}
	}
	slices.SortStableFunc(long, func(a, b model.Stall) int { return cmp.Compare(b.ExcessNS, a.ExcessNS) })
	return long
}

// late gives the steps in order, each set against its own process's usual one.
func (g *group) late() (late []model.Late) {
	if len(g.members) < 3 { // One is for the processes that are not followed.
		return nil
	}
	byID := lo.KeyBy(g.members, func(p *process) trace.ProcessID { return p.ID })
	for i := range g.pool.Leads {
		t := &g.pool.Leads[i].timed
		if byID[t.Process] == nil {
			continue
		}
		usual, grown := byID[t.Process].usualStep(), *t
		for _, phase := range []int{backwardPhase, commPhase, gpuWaitPhase, checkpointPhase} {
			grown.Phases[phase] = 0
		}
		next := model.Late{
			Step: t.Step, Host: t.Process.Host, PID: t.Process.PID, Phase: grown.explained(&usual.Phases).Phase,
			ExcessNS: t.leadNS() - usual.leadNS(),
		}
		if at := g.pool.Waits.indexOf(t.Step); at >= 0 {
			next.WaitedNS = g.pool.Waits[at].NS - t.waitNS()
		} else if waits := g.pool.Waits; len(waits) == maxSlowest && t.DurationNS-usual.DurationNS >= next.ExcessNS/2 {
			// In a long run many steps are as late, and the two lists keep different ones. One whose whole step
			// grew has not been made up for, so in lock step the others waited as in those that are kept.
			next.WaitedNS = min(waits[len(waits)-1].NS-t.waitNS(), next.ExcessNS)
		}
		late = append(late, next)
	}
	slices.SortFunc(late, func(a, b model.Late) int { return int(a.Step - b.Step) })
	return late
}

// usualStep has each phase's median.
func (p *process) usualStep() *timed {
	t := &timed{}
	for i, phase := range p.phases() {
		if d := phase.Distribution(); d != nil {
			t.Phases[i], t.DurationNS = d.P50NS, t.DurationNS+d.P50NS
		}
	}
	return t
}
