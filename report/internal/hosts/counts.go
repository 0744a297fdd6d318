package hosts

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// window is the time that means are taken over. Its zero value is the whole run.
type window []model.Interval

func (w window) of(s *stats.Series) stats.Sums {
	if w == nil {
		return s.Whole()
	}
	return s.Within(w...)
}

func (w window) clip(p model.Interval) (within []model.Interval) {
	if w == nil {
		return []model.Interval{p}
	}
	for _, span := range w {
		if both := p.Overlap(span); both.FromUS <= both.ToUS {
			within = append(within, both)
		}
	}
	return within
}

// counts accumulates the counters of one thing, such as a port or a cgroup, that
// any number of recorders may have watched.
type counts struct {
	Rates    stats.Series
	Period   model.Interval
	Watchers map[string]*watcher
}

type watcher struct {
	Period model.Interval
	Totals []*int64
}

// add takes the same counters in the same order each time. Only the first rated have a rate.
func (c *counts) add(recorder string, span model.Interval, rated int, increases ...*int64) {
	w := stats.Entry(&c.Watchers, recorder)
	if w.Totals == nil {
		w.Totals, w.Period = make([]*int64, len(increases)), span
	}
	w.Period, c.Period = w.Period.Union(span), cmp.Or(c.Period, span).Union(span)
	rates := make([]*float64, rated)
	for i, n := range increases {
		w.Totals[i] = stats.Plus(w.Totals[i], n)
		if i < rated {
			rates[i] = stats.Rate(n, span)
		}
	}
	if rated > 0 {
		c.Rates.Add(span, rates...)
	}
}

func (c *counts) merge(other *counts) {
	c.Rates.Merge(&other.Rates)
	c.Period = c.Period.Union(other.Period)
	maps.Copy(c.Watchers, other.Watchers)
}

// total is the most that recorders which never overlapped saw between them. So an
// event is never counted twice, nor split into fractions as a mean would split it.
func (c *counts) total(counter int) *int64 {
	byEnd := func(a, b *watcher) int { return cmp.Compare(a.Period.ToUS, b.Period.ToUS) }
	watchers := slices.SortedFunc(maps.Values(c.Watchers), byEnd)
	best := make([]*int64, len(watchers)+1) // Among the first so many.
	for i, w := range watchers {
		earlier := sort.Search(i, func(j int) bool { return watchers[j].Period.ToUS > w.Period.FromUS })
		best[i+1] = stats.Larger(best[i], stats.Plus(best[earlier], w.Totals[counter]))
	}
	return best[len(watchers)]
}

// parts are separate things whose counts add up, such as the job's cgroups on a node.
type parts[K cmp.Ordered] map[K]*counts

func (p parts[K]) total(counter int) *int64 {
	return stats.SumOf(lo.Values(p), func(c *counts) *int64 { return c.total(counter) })
}

// rate is a second's worth of all the parts, each weighing as much of the time as it lasted.
func (p parts[K]) rate(counter int, w window) *float64 {
	var amount float64
	var periods []model.Interval
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if mean := w.of(&p[key].Rates).Mean(counter); mean != nil {
			for _, lasted := range w.clip(p[key].Period) {
				amount, periods = amount+*mean*float64(lasted.ToUS-lasted.FromUS), append(periods, lasted)
			}
		}
	}
	if periods == nil {
		return nil
	}
	return new(amount / float64(covered(periods)))
}

// covered is the length of the periods' union.
func covered(periods []model.Interval) (length int64) {
	slices.SortFunc(periods, func(a, b model.Interval) int { return cmp.Compare(a.FromUS, b.FromUS) })
	reached := periods[0].FromUS
	for _, p := range periods {
		length += max(p.ToUS-max(p.FromUS, reached), 0)
		reached = max(reached, p.ToUS)
	}
	return length
}

// together is the highest sum of the values of parts that were there at one time.
func together[T stats.Number](p parts[string], values map[string]*T) (most *T) {
	keys := slices.Sorted(maps.Keys(p))
	for _, newest := range p {
		var sum *T
		for _, key := range keys {
			if other := p[key].Period; other.FromUS <= newest.Period.FromUS && newest.Period.FromUS < other.ToUS {
				sum = stats.Plus(sum, values[key])
			}
		}
		most = stats.Larger(most, sum)
	}
	return most
}
