package fleet

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

type group struct {
	// These are the group, its user with "--by job" or "--by user", and its node with "--by card".
	Name string  `json:"name"`
	User *string `json:"user"`
	Node *string `json:"node"`
	// Jobs and Runs are the number of jobs, and the directories of those not from a store.
	Jobs int64    `json:"jobs"`
	Runs []string `json:"runs"`

	jobs.Total
	// Finding is the first finding of the most wasteful job.
	Finding *string `json:"finding"`

	// StragglerJobs and ThrottledJobs are the jobs in which a node or card was the straggler, or was throttled.
	StragglerJobs *int64 `json:"straggler_jobs"`
	ThrottledJobs *int64 `json:"throttled_jobs"`

	mostWasted float64
}

// add takes those of a job's rows that belong to the group.
func (g *group) add(j jobs.Job, rows []jobs.Health) {
	if g.Jobs++; j.Dir != "" {
		g.Runs = append(g.Runs, j.Dir)
	}
	wasted := 0.0
	for i := range rows {
		row := &rows[i]
		g.Add(&row.Usage)
		wasted += ptr.Deref(row.WastedGPUHours, 0)
	}
	if wasted >= g.mostWasted {
		g.mostWasted, g.Finding = wasted, j.Verdict().Finding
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

func (t *table) addHardware(j jobs.Job) {
	verdict := j.Verdict()
	for i, row := range j.Rows {
		if t.By == "node" {
			g := t.group(row.Node)
			g.add(j, j.Rows[i:i+1])
			// On a job's only node, a straggler says nothing of that node.
			g.count(len(j.Rows) > 1 && ptr.Deref(verdict.StragglerNode, "") == row.Node, len(row.ThrottledGPUs) > 0)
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

// addCauses gives each of a job's causes its share of the job, so that the groups still add up to all jobs.
func (t *table) addCauses(j jobs.Job) {
	for cause, share := range j.WasteByCause() {
		t.group(cause).add(j, lo.Map(j.Rows, func(row jobs.Health, _ int) jobs.Health { return row.Part(share) }))
	}
}

// otherCauses are those of a job's time that are in no step.
var otherCauses = map[string]string{
	"startup": "start-up and warm-up", "outside_steps": "time after the last step", "idle_gpu": "unused cards",
	"eval_stalls": "evaluation", "hang": "a job that hung", model.Compute: "empty SMs during useful work",
}
