package hosts

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/series"
)

// sample says who took a row, and what time it covers.
type sample struct {
	recorder   string
	end        time.Time
	intervalNS int64
}

func (s sample) span() model.Interval { return series.Before(s.end, s.intervalNS) }

// period is an interval of Unix microseconds. Its zero value is empty.
type period struct{ From, To int64 }

func (p *period) include(s sample) {
	o := period{s.end.UnixMicro() - max(s.intervalNS/1000, 1), s.end.UnixMicro()}
	if *p != (period{}) {
		o = period{min(p.From, o.From), max(p.To, o.To)}
	}
	*p = o
}

// window is the time that means are taken over. Its zero value is the whole run.
type window []model.Interval

func (w window) of(s *series.Series) series.Sums {
	if w == nil {
		return s.Whole()
	}
	return s.Within(w...)
}

func (w window) clip(p period) (within []period) {
	if w == nil {
		return []period{p}
	}
	for _, span := range w {
		if both := (period{max(p.From, span.FromUS), min(p.To, span.ToUS)}); both.From <= both.To {
			within = append(within, both)
		}
	}
	return within
}

// counts accumulates the counters of one thing, such as a port or a cgroup, that
// any number of recorders may have watched.
type counts struct {
	Rates    series.Series
	Period   period
	Watchers map[string]*watcher
}

type watcher struct {
	Period period
	Totals []*int64
}

// add takes the same counters in the same order each time. Only the first rated have a rate.
func (c *counts) add(s sample, rated int, increases ...*int64) {
	w := entry(&c.Watchers, s.recorder)
	if w.Totals == nil {
		w.Totals = make([]*int64, len(increases))
	}
	w.Period.include(s)
	c.Period.include(s)
	rates := make([]*float64, rated)
	for i, n := range increases {
		w.Totals[i] = plus(w.Totals[i], n)
		if i < rated {
			rates[i] = series.Rate(n, s.span())
		}
	}
	if rated > 0 {
		c.Rates.Add(s.span(), rates...)
	}
}

// total is the most that recorders which never overlapped saw between them. So an
// event is never counted twice, nor split into fractions as a mean would split it.
func (c *counts) total(counter int) *int64 {
	watchers := slices.SortedFunc(maps.Values(c.Watchers), func(a, b *watcher) int { return cmp.Compare(a.Period.To, b.Period.To) })
	best := make([]*int64, len(watchers)+1) // Among the first so many.
	for i, w := range watchers {
		earlier := sort.Search(i, func(j int) bool { return watchers[j].Period.To > w.Period.From })
		best[i+1] = highest(best[i], plus(best[earlier], w.Totals[counter]))
	}
	return best[len(watchers)]
}

// parts are separate things whose counts add up, such as the job's cgroups on a node.
type parts[K cmp.Ordered] map[K]*counts

func (p *parts[K]) at(key K) *counts { return entry((*map[K]*counts)(p), key) }

func (p parts[K]) total(counter int) (sum *int64) {
	for _, c := range p {
		sum = plus(sum, c.total(counter))
	}
	return sum
}

// rate is a second's worth of all the parts, each weighing as much of the time as it lasted.
func (p parts[K]) rate(counter int, w window) *float64 {
	var amount float64
	var periods []period
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if mean := w.of(&p[key].Rates).Mean(counter); mean != nil {
			for _, lasted := range w.clip(p[key].Period) {
				amount, periods = amount+*mean*float64(lasted.To-lasted.From), append(periods, lasted)
			}
		}
	}
	if periods == nil {
		return nil
	}
	return new(amount / float64(covered(periods)))
}

// covered is the length of the periods' union.
func covered(periods []period) (length int64) {
	slices.SortFunc(periods, func(a, b period) int { return cmp.Compare(a.From, b.From) })
	reached := periods[0].From
	for _, p := range periods {
		length += max(p.To-max(p.From, reached), 0)
		reached = max(reached, p.To)
	}
	return length
}

// together is the highest sum of the values of parts that were there at one time.
func together[T number](p parts[string], values map[string]*T) (most *T) {
	keys := slices.Sorted(maps.Keys(p))
	for _, newest := range p {
		var sum *T
		for _, key := range keys {
			if other := p[key].Period; other.From <= newest.Period.From && newest.Period.From < other.To {
				sum = plus(sum, values[key])
			}
		}
		most = highest(most, sum)
	}
	return most
}
