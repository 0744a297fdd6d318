package fleet

import (
	"cmp"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

type group struct {
	Name string  `json:"name"`
	User *string `json:"user"`
	// Node is a card's.
	Node *string `json:"node"`
	Jobs int64   `json:"jobs"`
	// Runs has the directories of those that are not from a store.
	Runs []string `json:"runs"`

	GPUHours    *float64 `json:"gpu_hours"`
	BusyPct     *float64 `json:"busy_pct"`
	SMActivePct *float64 `json:"sm_active_pct"`
	// WastedGPUHours had no work or, on cards where that was not measured, were not even busy.
	WastedGPUHours *float64 `json:"wasted_gpu_hours"`
	WastedAtLeast  bool     `json:"wasted_at_least"`
	// Finding is the first of the job that wasted most.
	Finding *string `json:"finding"`

	// These count the jobs in which a node or a card was the straggler, or was throttled.
	StragglerJobs *int64 `json:"straggler_jobs"`
	ThrottledJobs *int64 `json:"throttled_jobs"`

	busy, work weighted
	mostWasted float64
}

type weighted struct{ sum, hours, mean float64 }

func (w *weighted) add(pct, hours *float64) *float64 {
	if pct != nil && hours != nil {
		w.sum, w.hours = w.sum+*pct**hours, w.hours+*hours
	}
	if w.hours == 0 {
		return nil
	}
	w.mean = w.sum / w.hours
	return &w.mean
}

func plus(sum, x *float64) *float64 {
	if x != nil {
		sum = cmp.Or(sum, new(float64))
		*sum += *x
	}
	return sum
}

// add takes those of a job's rows that belong to the group.
func (g *group) add(j job, rows []jobs.Health) {
	if g.Jobs++; j.dir != "" {
		g.Runs = append(g.Runs, j.dir)
	}
	wasted := 0.0
	for i := range rows {
		row := &rows[i]
		g.GPUHours, g.WastedGPUHours = plus(g.GPUHours, row.GPUHours), plus(g.WastedGPUHours, row.WastedGPUHours)
		g.BusyPct, g.SMActivePct = g.busy.add(row.BusyPct, row.GPUHours), g.work.add(row.SMActivePct, row.GPUHours)
		g.WastedAtLeast = g.WastedAtLeast || row.WastedAtLeast || row.GPUHours != nil && row.WastedGPUHours == nil
		wasted += ptr.Deref(row.WastedGPUHours, 0)
	}
	if wasted >= g.mostWasted {
		g.mostWasted, g.Finding = wasted, j.verdict().Finding
	}
}

func (g *group) count(isStraggler, isThrottled bool) {
	g.StragglerJobs, g.ThrottledJobs = cmp.Or(g.StragglerJobs, new(int64)), cmp.Or(g.ThrottledJobs, new(int64))
	if isStraggler {
		*g.StragglerJobs++
	}
	if isThrottled {
		*g.ThrottledJobs++
	}
}

// troubledShare is kept low for hardware that has had few jobs, whose trouble may have been theirs.
func (g *group) troubledShare() float64 {
	const doubt = 5
	return float64(ptr.Deref(g.StragglerJobs, 0)+ptr.Deref(g.ThrottledJobs, 0)) / float64(g.Jobs+doubt)
}

func (t *table) addHardware(j job) {
	verdict := j.verdict()
	for i, row := range j.rows {
		if t.By == "node" {
			g := t.group(row.Node)
			g.add(j, j.rows[i:i+1])
			// On a job's only node, a straggler says nothing of that node.
			g.count(len(j.rows) > 1 && ptr.Deref(verdict.StragglerNode, "") == row.Node, len(row.ThrottledGPUs) > 0)
			continue
		}
		for _, uuid := range row.GPUUUIDs {
			g := t.group(uuid)
			g.Jobs, g.Node = g.Jobs+1, &row.Node
			g.count(ptr.Deref(verdict.StragglerGPU, "") == uuid, slices.Contains(row.ThrottledGPUs, uuid))
		}
	}
}

func (t *table) describeHardware(d *document.Section, shown []*group) {
	table := d.Table("llrrr", t.By, "on", "jobs", "straggler in", "throttled in")
	table.Obvious = units.Dash
	for _, g := range shown {
		table.Add(g.Name, ptr.Deref(g.Node, units.Dash), units.Count(g.Jobs), units.Count(*g.StragglerJobs), units.Count(*g.ThrottledJobs))
	}
	d.More(len(t.Groups) - len(shown))
	d.Sayf("A job's own code can make a straggler too, as when rank 0 logs. Suspect hardware that stands out over many users' jobs.")
}
