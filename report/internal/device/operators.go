package device

import (
	"cmp"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const operatorsReported = 50

// Operators accumulates the operators table. Its zero value is empty.
type Operators struct {
	ByName    map[string]*tally
	ByProcess map[trace.ProcessID]*tally
	// Parts counts each process's part in each capture, and Latest has the number of its last.
	Parts  int64
	Latest map[trace.ProcessID]*int32
}

// Add takes a batch.
func (o *Operators) Add(rows trace.Rows) {
	for _, row := range rows.Operators {
		if id := row.ID(); o.Latest[id] == nil || *o.Latest[id] != row.Capture {
			*stats.Entry(&o.Latest, id) = row.Capture
			o.Parts++
		}
		use := tally{Count: row.Count, NS: row.SelfNS}
		stats.Entry(&o.ByProcess, row.ID()).merge(&use)
		if stats.HasRoom(o.ByName, row.Name, maxNames) {
			stats.Entry(&o.ByName, row.Name).merge(&use)
		}
	}
}

// Merge takes over the operators of another recorder.
func (o *Operators) Merge(other *Operators) {
	o.Parts += other.Parts
	stats.MergeMaps(&o.Latest, other.Latest, func(into, from *int32) { *into = *from })
	stats.MergeMaps(&o.ByName, other.ByName, (*tally).merge)
	stats.MergeMaps(&o.ByProcess, other.ByProcess, (*tally).merge)
}

// rounds is how many times over the rows have the steps of the report's captures: once for each process, if all
// took part in every capture. Those of different launches did not, and a manifest lists only its latest parts.
func (o *Operators) rounds(r *model.Report, manifests []trace.Manifest) float64 {
	listed := lo.Filter(capturesOf(manifests), func(c trace.Capture, _ int) bool {
		return c.Steps > 0 && o.ByProcess[trace.ProcessID{Host: c.Host, PID: c.PID}] != nil
	})
	if len(listed) == 0 {
		return float64(len(o.ByProcess))
	}
	listedSteps := lo.SumBy(listed, func(c trace.Capture) int64 { return c.Steps })
	steps := lo.SumBy(r.Captures, func(c model.Capture) int64 { return c.Steps })
	return float64(listedSteps) * max(float64(o.Parts)/float64(len(listed)), 1) / float64(steps)
}

// Describe lists the costliest. It needs the report's captures.
func (o *Operators) Describe(r *model.Report, manifests []trace.Manifest) {
	allNS := lo.SumBy(lo.Values(o.ByProcess), func(use *tally) int64 { return use.NS })
	rounds := o.rounds(r, manifests)
	for name, use := range o.ByName {
		r.Operators = append(r.Operators, model.Operator{
			Name:     name,
			Count:    max(stats.Round(float64(use.Count)/rounds), 1),
			SelfNS:   stats.Round(float64(use.NS) / rounds),
			SharePct: math.Round(1e4*float64(use.NS)/float64(max(allNS, 1))) / 100,
		})
	}
	slices.SortFunc(r.Operators, func(a, b model.Operator) int {
		return cmp.Or(cmp.Compare(b.SelfNS, a.SelfNS), cmp.Compare(a.Name, b.Name))
	})
	r.Operators = r.Operators[:min(len(r.Operators), operatorsReported)]
}
