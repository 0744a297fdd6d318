// Package explore reads a run's steps again, for the chart in which a reader zooms in and opens one.
// Its types are the JSON that the page's script draws, and are no promise to anyone else.
package explore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Data is some of a run's training steps.
type Data struct {
	// Processes has the names that the indices below stand for.
	Processes []string `json:"processes"`
	Points    []Point  `json:"points"`
	// IsOnDevice says that the points are on the GPU's clock.
	IsOnDevice bool `json:"isOnDevice,omitempty"`
	// Each point stands for Width steps, counted from Origin.
	Origin int64 `json:"origin"`
	Width  int64 `json:"width"`

	Steps  map[int64]*Step `json:"steps,omitempty"`
	Stacks []*Stretch      `json:"stacks,omitempty"`
	// Outlines has the frames of each stack, innermost first.
	Outlines [][]string `json:"outlines,omitempty"`
	// IsCoarse says that a narrower range would have finer points.
	IsCoarse bool `json:"isCoarse,omitempty"`
	// Problem names a file that could not be read.
	Problem string `json:"problem,omitempty"`

	names     map[trace.ProcessID]string
	processAt map[trace.ProcessID]int
	// seen has the first and the last step that was read, which may be in no point, or is nil.
	seen *[2]int64
}

// Point is the steps of all processes whose numbers lie in a range.
type Point struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	Count int64 `json:"count"`
	Mean  int64 `json:"mean"`
	// Phases has the means of the Sampled steps, in the order of model.PhaseNames.
	Sampled int64   `json:"sampled"`
	Phases  []int64 `json:"phases"`
	Min     int64   `json:"min"`
	Max     int64   `json:"max"`
	// Step and Process are those that took Max.
	Step    int64 `json:"step"`
	Process int   `json:"process"`
}

func newData(r *model.Report) *Data {
	d := &Data{Points: []Point{}, names: map[trace.ProcessID]string{}, processAt: map[trace.ProcessID]int{}}
	for _, rank := range r.Ranks {
		d.names[rank.ID()] = Name(r, rank)
		// A launch has its own ranks, and may lack the clock that the whole run is on.
		d.IsOnDevice = d.IsOnDevice || rank.Basis == model.OnDevice && r.Steps.IsOnDevice()
	}
	return d
}

// Name tells a process from the others of its launch.
func Name(r *model.Report, rank model.Rank) string {
	return rank.Name() + lo.Ternary(len(r.Job.Hosts) > 1, " on "+rank.Host, "")
}

func (d *Data) process(host string, pid int32) int {
	id := trace.ProcessID{Host: host, PID: pid}
	at, isKnown := d.processAt[id]
	if !isKnown {
		at = len(d.Processes)
		d.processAt[id] = at
		d.Processes = append(d.Processes, cmp.Or(d.names[id], fmt.Sprintf("pid %d on %s", pid, host)))
	}
	return at
}

func (d *Data) note(damaged []error) {
	if len(damaged) > 0 {
		d.Problem = damaged[0].Error()
	}
}

func (d *Data) addPoint(of model.Period) {
	p := Point{
		First: of.From, Last: of.To, Count: of.Steps, Sampled: of.Sampled,
		Min: rounded(of.MinNS), Mean: rounded(stats.Round(of.MeanNS)), Max: of.MaxNS,
		Step: of.Slowest.Step, Process: d.process(of.Slowest.Host, of.Slowest.PID),
	}
	for _, ns := range of.SampledNS {
		p.Phases = append(p.Phases, rounded(stats.Round(ns)))
	}
	d.Points = append(d.Points, p)
}

// rounded keeps the three digits that a page shows. The zeros after them take little room once they are packed.
func rounded(ns int64) int64 {
	if ns < 1000 || ns > math.MaxInt64/2 {
		return ns
	}
	unit := int64(1)
	for ns/unit >= 1000 {
		unit *= 10
	}
	return (ns + unit/2) / unit * unit
}

// Overview has the steady steps as the report has them, and reads nothing.
func Overview(r *model.Report) *Data {
	d := newData(r)
	d.IsOnDevice = r.Steps.IsOnDevice()
	for i, period := range r.Steps.History {
		// A stretch between synchronizes is known by its last step.
		if i > 0 && *r.Steps.Basis == model.BetweenSynchronizes {
			period.From = r.Steps.History[i-1].To + 1
		}
		d.addPoint(period)
	}
	return d
}

// Wide gives a range from the overview if reading it would take long, and else nil.
func Wide(r *model.Report, first, last int64) *Data {
	const mostRows, leastPoints = 5e6, 8
	d := Overview(r)
	d.Points = slices.DeleteFunc(d.Points, func(p Point) bool { return p.Last < first || p.First > last })
	if len(d.Points) < leastPoints || float64(d.Points[len(d.Points)-1].Last-d.Points[0].First)*float64(len(r.Ranks)) < mostRows {
		return nil
	}
	d.IsCoarse = true
	return d
}

// Range has every step from first to last, in at most so many points.
// They keep to one clock, so on the GPU's they leave out the steps that it did not time.
func Range(ctx context.Context, r *model.Report, first, last int64, maxPoints int) *Data {
	d := newData(r)
	summed := steps.Range{First: first, MaxPeriods: maxPoints, IsOnDevice: d.IsOnDevice}
	d.note(r.Scan(ctx, first, last, func(rows trace.Rows) {
		for i := range rows.Steps {
			row := &rows.Steps[i]
			if row.Kind != trace.Train || row.Step < first || row.Step > last {
				continue
			}
			d.seen = cmp.Or(d.seen, &[2]int64{row.Step, row.Step})
			d.seen[0], d.seen[1] = min(d.seen[0], row.Step), max(d.seen[1], row.Step)
			summed.Add(row)
		}
	}, "steps"))
	periods, width := summed.Periods()
	d.Origin, d.Width = first, width
	for _, period := range periods {
		d.addPoint(period)
	}
	return d
}
