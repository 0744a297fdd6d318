package findings

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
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

// grower is a finding, with how much the memory grew for its size.
type grower struct {
	*model.Finding
	share float64
}

// memoryGrowth names the node or card whose memory grows fastest for its size.
func memoryGrowth(e *evidence) *model.Finding {
	var all []grower
	for _, h := range e.Hosts {
		all = append(all, e.hostLeak(h), e.workersCopy(h))
	}
	// A card that has run out has a finding of its own.
	if !e.RanOutOfMemory() {
		all = append(all, e.tensorsLeak())
		for _, g := range e.WorkingGPUs() {
			all = append(all, e.cardLeak(g))
		}
	}
	return lo.MaxBy(all, func(a, b grower) bool { return a.share > b.share }).Finding
}

// rise is a size in the first and last fifth of the steady steps, and the time that those took.
type rise struct {
	first, last float64
	watched     time.Duration
}

func (r rise) bytes() float64 { return r.last - r.first }

func (r rise) share() float64 { return r.bytes() / max(r.first, 1) }

func (r rise) isLarge() bool { return r.bytes() >= leastGrowthBytes && r.share() >= growthShare }

// perNS allows for the middles of the first and last parts being one part closer than the ends.
func (r rise) perNS() float64 { return r.bytes() / (float64(r.watched) * (parts - 1) / parts) }

func (r rise) perMinute() string { return size(r.perNS() * float64(time.Minute)) }

// reaching says when it would fill, if it has a limit.
func (r rise) reaching(limit *int64) string {
	if limit == nil || float64(*limit) <= r.last {
		return ""
	}
	return fmt.Sprintf(" At that rate it reaches its %s in %s.",
		units.Size(*limit), units.Duration(stats.Round((float64(*limit)-r.last)/r.perNS())))
}

func (r rise) ends() string {
	return fmt.Sprintf("%s in the first fifth of the steady steps and %s in the last", size(r.first), size(r.last))
}

func (r rise) finding(what, host string, limit *int64) grower {
	return grower{share: r.share(), Finding: &model.Finding{
		ID:       "memory_growth",
		Host:     &host,
		Summary:  fmt.Sprintf("%s keeps growing, by %s a minute.", what, r.perMinute()),
		Evidence: "It is " + r.ends() + "." + r.reaching(limit),
		Advice:   keptAdvice,
	}}
}

const keptAdvice = "Look for what is kept across steps, such as losses or outputs in a list."

func size(bytes float64) string { return units.Size(int64(bytes)) }

// whileSteady is the part of a curve that lies in the steady steps, and its values.
func (e *evidence) whileSteady(curve model.Curve) (steady model.Curve, values []float64) {
	for _, p := range curve {
		covers := func(at model.Interval) bool { return at.FromUS <= p.FromUS && p.ToUS <= at.ToUS }
		if slices.ContainsFunc(e.SteadyTimes, covers) {
			steady, values = append(steady, p), append(values, p.Value)
		}
	}
	return steady, values
}

// courseOf also says whether the curve rises throughout the steady steps, by however little.
func (e *evidence) courseOf(curve model.Curve) (r rise, rises bool) {
	steady, values := e.whileSteady(curve)
	if len(steady) > 0 {
		r.watched = time.Duration(steady[len(steady)-1].ToUS-steady[0].FromUS) * time.Microsecond
	}
	r.first, r.last, rises = steadyRise(values)
	return r, rises && r.watched >= leastWatch
}

// riseOf is for a rise that is enough for a finding.
func (e *evidence) riseOf(curve model.Curve) (rise, bool) {
	r, rises := e.courseOf(curve)
	return r, rises && r.isLarge()
}
