package device

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// collectiveKey has 0 for what the trace did not say.
type collectiveKey struct {
	Op        string
	Bytes     int64
	GroupSize int32
}

type collective struct {
	tally
	// Durations are of its first calls, which are the same calls on every rank.
	Durations []int64
}

// addCollective needs a process's rows in time order.
func (p *process) addCollective(row *trace.Kernel) {
	start := row.Start.UnixNano()
	end := max(start+row.DurationNS, p.CommUntilNS)
	p.CommNS += end - max(start, p.CommUntilNS)
	p.CommUntilNS = end

	key := collectiveKey{ptr.Deref(row.Collective, "other"), ptr.Deref(row.Bytes, 0), ptr.Deref(row.GroupSize, 0)}
	size := key.Bytes
	if !stats.HasRoom(p.Collectives, key, maxSizes) {
		key.Bytes = 0
	}
	c := stats.Entry(&p.Collectives, key)
	c.merge(&tally{1, row.DurationNS, size})
	if len(c.Durations) < maxTimedCalls {
		c.Durations = append(c.Durations, row.DurationNS)
	}
}

// busFactor is as in nccl-tests: how many times a buffer crosses each rank's links. It is 0 where that is not known.
func (k collectiveKey) busFactor() float64 {
	n := float64(k.GroupSize)
	switch {
	case k.Op == "send" || k.Op == "recv":
		return 1
	case n < 2:
		return 0
	}
	return map[string]float64{
		"all_reduce": 2 * (n - 1) / n,
		"all_gather": (n - 1) / n, "reduce_scatter": (n - 1) / n, "all_to_all": (n - 1) / n,
		"broadcast": 1, "reduce": 1,
	}[k.Op]
}

// traffic sums the sizes of one operation.
type traffic struct {
	tally
	waitNS *int64
	// busBytes took busNS.
	busBytes, busNS float64
}

func (t *traffic) add(other traffic) {
	t.merge(&other.tally)
	t.busBytes, t.busNS = t.busBytes+other.busBytes, t.busNS+other.busNS
	t.waitNS = stats.Plus(t.waitNS, other.waitNS)
}

func (t traffic) figures() model.Traffic {
	figures := model.Traffic{Tally: t.tally.figures(), Bytes: lo.EmptyableToPtr(t.Bytes), WaitNS: t.waitNS}
	if t.busNS > 0 {
		figures.BusBytesPerS = new(stats.Round(1e9 * t.busBytes / t.busNS))
	}
	return figures
}

// traffic takes each call's shortest time over the ranks for its transfer, since the others include their wait for that rank.
func (t team) traffic(key collectiveKey) traffic {
	var shortest []int64
	var sumNS, calls, ranks float64
	sum := traffic{tally: t.meanTally(func(m member) *tally {
		c := m.Collectives[key]
		if c == nil {
			return nil
		}
		for i, ns := range c.Durations {
			if i == len(shortest) {
				shortest = append(shortest, ns)
			}
			shortest[i] = min(shortest[i], ns)
			sumNS, calls = sumNS+float64(ns), calls+1
		}
		ranks++
		return &c.tally
	})}
	shortestNS := lo.SumBy(shortest, func(ns int64) float64 { return float64(ns) / float64(len(shortest)) })
	transferNS := float64(sum.NS) * min(shortestNS*calls/max(sumNS, 1), 1)
	if ranks > 1 {
		sum.waitNS = new(sum.NS - stats.Round(transferNS))
	}
	if factor := key.busFactor(); factor > 0 && key.Bytes > 0 {
		sum.busBytes, sum.busNS = factor*float64(sum.Bytes), transferNS
	}
	return sum
}

// collectives has the longest first, and likewise their sizes.
func (t team) collectives() (all []model.Collective) {
	byKey := func(a, b collectiveKey) int {
		return cmp.Or(cmp.Compare(a.Op, b.Op), cmp.Compare(a.Bytes, b.Bytes), cmp.Compare(a.GroupSize, b.GroupSize))
	}
	var sum traffic
	for _, key := range keysOf(t, func(m member) map[collectiveKey]*collective { return m.Collectives }, byKey) {
		if len(all) == 0 || all[len(all)-1].Op != key.Op {
			all, sum = append(all, model.Collective{Op: key.Op}), traffic{}
		}
		c, one := &all[len(all)-1], t.traffic(key)
		sum.add(one)
		c.Traffic = sum.figures()
		c.Sizes = append(c.Sizes, model.CollectiveSize{
			BytesEach: lo.EmptyableToPtr(key.Bytes), GroupSize: lo.EmptyableToPtr(key.GroupSize), Traffic: one.figures(),
		})
	}
	for i, c := range all {
		slices.SortStableFunc(c.Sizes, func(a, b model.CollectiveSize) int { return cmp.Compare(b.TotalNS, a.TotalNS) })
		all[i].Sizes = c.Sizes[:min(len(c.Sizes), maxSizes)]
	}
	slices.SortStableFunc(all, func(a, b model.Collective) int { return cmp.Compare(b.TotalNS, a.TotalNS) })
	return all
}
