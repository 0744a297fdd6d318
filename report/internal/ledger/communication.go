package ledger

import (
	"cmp"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Why communication is exposed.
const (
	Pipeline        Reason = "pipeline"
	TinyCollectives Reason = "tiny collectives"
	UnevenWork      Reason = "uneven work"
	Gradients       Reason = "gradients"
	Shards          Reason = "shards"
	// RanksUnrecorded and RanksLeftOut say that the wait may be for a slow rank that the report lacks.
	RanksUnrecorded Reason = "ranks unrecorded"
	RanksLeftOut    Reason = "ranks left out"
)

// Under tinyCollectiveBytes, a collective's time is latency and not bandwidth.
const tinyCollectiveBytes, manyCollectives = 256 << 10, 20

var collectiveReasons = map[string]Reason{"all_reduce": Gradients, "all_gather": Shards, "reduce_scatter": Shards}

// communication has the wait for collectives that all ranks share.
func communication(a *account) {
	if c := a.captured; c != nil && len(c.Collectives) > 0 {
		l := a.enterCaptured(&Loss{Cause: "exposed_comm", Phase: "comm"}, c.exposedCommNS, 0)
		c.explainCollectives(l)
		return
	}
	comm := a.Steps.LeadingPhases()["comm"]
	if comm == nil {
		return
	}
	// The median, since ranks also wait whenever one of them evaluates.
	ns := float64(comm.P50NS)
	if a.hasRankToBlame() {
		for _, rank := range onOneClock(a.Ranks) {
			ns = min(ns, cmp.Or(timeIn("comm")(rank), ns))
		}
	}
	l := &Loss{Cause: "exposed_comm", Phase: "comm", Reason: Gradients}
	if a.Steps.DevicePhases != nil {
		a.enter(l, a.draw(ns, "comm"))
	} else {
		l.Cause = "comm_bound"
		a.enterHostTime(l, ns, "comm")
	}
	// Gradients that are exchanged in each of a step's micro-batches must still be exchanged once.
	l.IsBound = l.IsBound || a.Steps.Accumulates
	blocked := "The ranks block on collectives for " + duration(ns) + " a step at p50"
	switch {
	case a.hasRankToBlame():
		l.sayf("%s, even when no rank is behind.", blocked)
	case a.allWereCompared():
		l.sayf("%s, and no one rank is behind.", blocked)
	default:
		l.sayf("%s. Not all of them could be compared, so they may be waiting for one that is slow.", blocked)
		l.Reason, l.IsBound = lo.Ternary(a.Part != nil, RanksLeftOut, RanksUnrecorded), true
	}
}

func (c *capturedStep) explainCollectives(l *Loss) {
	longest, tiny := c.Collectives[0], c.tinyCollectives()
	l.Reason = collectiveReasons[longest.Op]
	l.sayf("NCCL runs for %s a step, and compute hides %s of that. Most of the time is in %s.",
		duration(c.PerStep(c.CommNS)), percent(1-float64(c.ExposedCommNS)/float64(max(c.CommNS, 1))), longest.Op)
	switch waitNS := ptr.Deref(longest.WaitNS, 0); {
	case c.MostlySends() && longest.Op != "send_recv":
		l.Reason, l.IsBound = Pipeline, true
	case c.PerStep(tiny.Count) >= manyCollectives && 2*tiny.TotalNS >= c.ClassesNS[trace.CommunicationClass]:
		l.Reason, l.Evidence = TinyCollectives, ""
		l.sayf("A step has %.0f tiny collectives, each under %s, and they take %s.",
			c.PerStep(tiny.Count), units.Size(tinyCollectiveBytes), duration(c.PerStep(tiny.TotalNS)))
	case 2*waitNS > longest.TotalNS:
		l.Reason, l.IsBound = UnevenWork, true
		l.sayf("Ranks spend %s of that collective's time waiting for each other.",
			percent(float64(waitNS)/float64(longest.TotalNS)))
	}
	if len(c.Ranks) == 1 {
		l.sayf("Only one rank was captured, so that time includes its wait for the others.")
	}
	if c.untracedNS() >= tolerance*c.stepNS {
		l.IsBound = true
		l.sayf("Kernels that the trace lacks may hide more.")
	}
}

func (c *capturedStep) tinyCollectives() (tiny model.Tally) {
	for _, collective := range c.Collectives {
		for _, size := range collective.Sizes {
			if ptr.Deref(size.BytesEach, tinyCollectiveBytes) < tinyCollectiveBytes {
				tiny.Count, tiny.TotalNS = tiny.Count+size.Count, tiny.TotalNS+size.TotalNS
			}
		}
	}
	return tiny
}
