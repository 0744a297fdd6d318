package findings

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	parts = 5
	// Memory must grow by both of these, over at least leastWatch.
	leastGrowthBytes, growthShare = 128 << 20, 0.05
	leastWatch                    = 4 * time.Second
)

// steadyRise gives the medians of the first and last fifth of values, if each fifth is clearly above the one
// before. One jump, or a rise that levels off, is no trend.
func steadyRise(values []float64) (first, last float64, rises bool) {
	if len(values) < parts {
		return 0, 0, false
	}
	medians := stats.Medians(values, parts)
	first, last = medians[0], medians[parts-1]
	for i := 1; i < parts; i++ {
		if medians[i]-medians[i-1] <= max(last-first, 0)/(4*(parts-1)) {
			return first, last, false
		}
	}
	return first, last, true
}

// memoryGrowth names the node or card whose memory grows fastest for its size.
func memoryGrowth(e *evidence) (worst *model.Finding) {
	worstShare, grownBytes := growthShare, 0.0
	consider := func(what, host string, curve model.Curve, limit *int64) {
		steady := slices.DeleteFunc(slices.Clone(curve), func(p model.Point) bool {
			return !slices.ContainsFunc(e.SteadyTimes, func(at model.Interval) bool {
				return at.FromUS <= p.FromUS && p.ToUS <= at.ToUS
			})
		})
		var values []float64
		for _, p := range steady {
			values = append(values, p.Value)
		}
		first, last, rises := steadyRise(values)
		if !rises || last-first < max(leastGrowthBytes, worstShare*first) {
			return
		}
		if watched := time.Duration(steady[len(steady)-1].ToUS-steady[0].FromUS) * time.Microsecond; watched >= leastWatch {
			worst, worstShare = growing(what, host, first, last, watched, limit), (last-first)/max(first, 1)
			grownBytes = last - first
		}
	}
	for _, h := range e.Hosts {
		before := worst
		consider("The job's memory on "+h.Host, h.Host, h.History.RSSBytes, h.MemoryLimitBytes)
		if worst != before {
			blameProcess(worst, e.Report, grownBytes)
		}
	}
	for _, g := range e.WorkingGPUs() {
		consider("The memory of card "+g.ShortName(), g.Host, g.History.MemoryBytes, g.MemoryTotalBytes)
	}
	return worst
}

// blameProcess names the one that grew most, and corrects the advice where workers account for most of the growth.
func blameProcess(found *model.Finding, r *model.Report, grownBytes float64) {
	var theirs int64
	var most *model.Growth
	for i, g := range r.Growth {
		if g.Host != *found.Host {
			continue
		}
		most = cmp.Or(most, &r.Growth[i])
		if g.Role != trace.MainProcess {
			theirs += g.LastRSSBytes - g.FirstRSSBytes
		}
	}
	// Earlier releases weighed only those that died.
	for _, d := range r.Deaths {
		if most == nil && d.Host == *found.Host && d.Role != trace.MainProcess && trainerAt(r, d.Host, d.PID) == nil {
			theirs += growth(d)
		}
	}
	if most != nil {
		who := map[string]string{trace.MainProcess: "the training process", trace.LoaderWorker: "a loader's worker"}[most.Role]
		who = cmp.Or(who, "a child process")
		if most.Rank != nil {
			who += fmt.Sprint(" of rank ", *most.Rank)
		}
		found.Evidence += fmt.Sprintf(" Most of the growth is in %s, pid %d, which grew by %s.", who, most.PID, units.Size(most.LastRSSBytes-most.FirstRSSBytes))
	}
	if float64(theirs) >= grownBytes/2 {
		found.Evidence += fmt.Sprintf(" Loader workers or other children grew by %s.", units.Size(theirs))
		found.Advice = workerLeakAdvice
	}
}

func growing(what, host string, first, last float64, watched time.Duration, limit *int64) *model.Finding {
	// The middles of the first and last parts are one part closer than the ends.
	perNS := (last - first) / (float64(watched) * (parts - 1) / parts)
	found := &model.Finding{
		ID:      "memory_growth",
		Host:    &host,
		Summary: fmt.Sprintf("%s keeps growing, by %s a minute.", what, units.Size(int64(perNS*float64(time.Minute)))),
		Evidence: fmt.Sprintf("It is %s in the first fifth of the steady steps and %s in the last.",
			units.Size(int64(first)), units.Size(int64(last))),
		Advice: "Look for what is kept across steps, such as losses or outputs in a list.",
	}
	if limit != nil && float64(*limit) > last {
		found.Evidence += fmt.Sprintf(" At that rate it reaches its %s in %s.",
			units.Size(*limit), units.Duration(stats.Round((float64(*limit)-last)/perNS)))
	}
	return found
}
