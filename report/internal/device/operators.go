package device

import (
	"cmp"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const operatorsReported = 50

// Operators accumulates the operators table. Its zero value is empty.
type Operators struct {
	ByName    map[string]*tally
	ByProcess map[processID]*tally
}

// Add takes a batch.
func (o *Operators) Add(rows trace.Rows) {
	for _, row := range rows.Operators {
		use := tally{Count: row.Count, NS: row.SelfNS}
		entry(&o.ByProcess, processID{row.Host, row.PID}).merge(&use)
		if hasRoom(o.ByName, row.Name, maxNames) {
			entry(&o.ByName, row.Name).merge(&use)
		}
	}
}

// Merge takes over the operators of another recorder.
func (o *Operators) Merge(other *Operators) {
	stats.MergeMaps(&o.ByName, other.ByName, (*tally).merge)
	stats.MergeMaps(&o.ByProcess, other.ByProcess, (*tally).merge)
}

// fullProcesses counts one whose capture ended early as a fraction, by its steps.
func (o *Operators) fullProcesses(manifests []trace.Manifest) float64 {
	captured := capturedSteps(manifests, func(c trace.Capture) int64 { return c.Steps })
	var all, most int64
	for id := range o.ByProcess {
		steps := max(captured[id], 1)
		all, most = all+steps, max(most, steps)
	}
	return float64(all) / float64(max(most, 1))
}

// Describe lists the costliest.
func (o *Operators) Describe(r *model.Report, manifests []trace.Manifest) {
	var all tally
	for _, use := range o.ByProcess {
		all.merge(use)
	}
	processes := o.fullProcesses(manifests)
	for name, use := range o.ByName {
		r.Operators = append(r.Operators, model.Operator{
			Name:     name,
			Count:    max(stats.Round(float64(use.Count)/processes), 1),
			SelfNS:   stats.Round(float64(use.NS) / processes),
			SharePct: math.Round(1e4*float64(use.NS)/float64(max(all.NS, 1))) / 100,
		})
	}
	slices.SortFunc(r.Operators, func(a, b model.Operator) int {
		return cmp.Or(cmp.Compare(b.SelfNS, a.SelfNS), cmp.Compare(a.Name, b.Name))
	})
	r.Operators = r.Operators[:min(len(r.Operators), operatorsReported)]
}
