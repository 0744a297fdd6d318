// Package explore reads a run's steps again, for the chart in which a reader zooms in and opens one.
// Its types are the JSON that the page's script draws, and are no promise to anyone else.
package explore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Data is some of a run's training steps.
type Data struct {
	// Processes has the names that the indices below stand for.
	Processes []string `json:"processes"`
	Points    []Point  `json:"points"`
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

	names     map[processID]string
	processAt map[processID]int
}

// Point is the steps of all processes whose numbers lie in a range.
type Point struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	Count int64 `json:"count"`
	// Phases has the means, in the order of model.PhaseNames.
	Phases []int64 `json:"phases"`
	Min    int64   `json:"min"`
	Max    int64   `json:"max"`
	// Step and Process are those that took Max.
	Step    int64 `json:"step"`
	Process int   `json:"process"`
}

type processID struct {
	host string
	pid  int32
}

func newData(r *model.Report) *Data {
	d := &Data{Points: []Point{}, names: map[processID]string{}, processAt: map[processID]int{}}
	for _, rank := range r.Ranks {
		d.names[processID{rank.Host, rank.PID}] = Name(r, rank)
	}
	return d
}

// Name tells a process from the others of its launch.
func Name(r *model.Report, rank model.Rank) string {
	name := fmt.Sprint("pid ", rank.PID)
	if rank.Rank != nil {
		name = fmt.Sprint("rank ", *rank.Rank)
	}
	if len(r.Job.Hosts) > 1 {
		name += " on " + rank.Host
	}
	return name
}

func (d *Data) process(host string, pid int32) int {
	id := processID{host, pid}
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

func (d *Data) addPoint(e model.Extremes, count int64, meansNS []float64) {
	p := Point{
		First: e.From, Last: e.To, Count: count, Min: rounded(e.MinNS), Max: e.MaxNS,
		Step: e.Slowest.Step, Process: d.process(e.Slowest.Host, e.Slowest.PID),
	}
	for _, ns := range meansNS {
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
	for i, period := range r.Steps.History {
		// A stretch between synchronizes is known by its last step.
		if i > 0 && *r.Steps.Basis == model.BetweenSynchronizes {
			period.From = r.Steps.History[i-1].To + 1
		}
		d.addPoint(period.Extremes, 1, period.PhasesNS)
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

type bucket struct {
	count    int64
	phasesNS []float64
	extremes stats.Extremes
}

func (b *bucket) Merge(other *bucket) {
	b.count += other.count
	b.extremes.Merge(&other.extremes)
	for i, ns := range other.phasesNS {
		b.add(i, ns)
	}
}

func (b *bucket) add(phase int, ns float64) {
	if b.phasesNS == nil {
		b.phasesNS = make([]float64, len(model.PhaseNames))
	}
	b.phasesNS[phase] += ns
}

// Range has every step from first to last, in at most so many points.
func Range(ctx context.Context, r *model.Report, first, last int64, maxPoints int) *Data {
	d := newData(r)
	var buckets stats.Buckets[bucket, *bucket]
	d.note(r.Scan(ctx, first, last, func(rows trace.Rows) {
		for i := range rows.Steps {
			row := &rows.Steps[i]
			if row.Kind != trace.Train || row.Step < first || row.Step > last {
				continue
			}
			b := buckets.At(row.Step-first, maxPoints)
			b.count++
			for phase, measured := range row.Phases() {
				b.add(phase, float64(ptr.Deref(measured.NS, 0)))
			}
			at := model.StepOf{Step: row.Step, Host: row.Host, PID: row.PID}
			b.extremes.Add(stats.Extreme{StepOf: at, NS: row.DurationNS, LeadNS: leadNS(row)})
		}
	}, "steps"))
	d.Origin, d.Width = first, 1<<buckets.Shift
	buckets.Each(func(_, _ int64, b *bucket) {
		for i := range b.phasesNS {
			b.phasesNS[i] /= float64(b.count)
		}
		if b.count > 0 {
			d.addPoint(b.extremes.Describe(), b.count, b.phasesNS)
		}
	})
	return d
}

// leadNS leaves out the phases in which a rank may be waiting for the others.
func leadNS(row *trace.Step) int64 {
	return row.DurationNS - ptr.Deref(row.BackwardNS, 0) - ptr.Deref(row.CommNS, 0) - ptr.Deref(row.GPUWaitNS, 0)
}
