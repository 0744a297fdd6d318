// Package fleet adds up many runs by user or by job, the most wasteful first.
//
// It is for users.
package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const maxDepth = 4

// Options says which runs to add up, and how.
type Options struct {
	// Dirs are run directories, or have them below.
	Dirs []string
	// By is user or job.
	By string
	// Format is text, json or markdown.
	Format string
}

// table is the JSON form.
type table struct {
	By        string   `json:"by"`
	Simulated bool     `json:"simulated"`
	Groups    []*group `json:"groups"`
	Skipped   []string `json:"skipped"`
}

type group struct {
	Name string   `json:"name"`
	User *string  `json:"user"`
	Runs []string `json:"runs"`

	GPUHours    *float64 `json:"gpu_hours"`
	BusyPct     *float64 `json:"busy_pct"`
	SMActivePct *float64 `json:"sm_active_pct"`
	// WastedGPUHours had no work or, on cards where that was not measured, were not even busy.
	WastedGPUHours *float64 `json:"wasted_gpu_hours"`
	WastedAtLeast  bool     `json:"wasted_at_least"`
	// Finding is the first of the run that wasted most.
	Finding *string `json:"finding"`

	busy, work weighted
	mostWasted float64
}

type weighted struct{ sum, hours float64 }

func (w *weighted) add(pct *float64, hours float64) *float64 {
	if pct != nil {
		w.sum, w.hours = w.sum+*pct*hours, w.hours+hours
	}
	if w.hours == 0 {
		return nil
	}
	return new(w.sum / w.hours)
}

func plus(sum *float64, x float64) *float64 { return new(ptr.Deref(sum, 0) + x) }

func (g *group) add(dir string, r *model.Report) {
	g.User, g.Runs = cmp.Or(g.User, r.Job.User), append(g.Runs, dir)
	wasted := 0.0
	for _, card := range r.GPUs {
		if r.Time == nil {
			break
		}
		hours := *r.Time.GPUHours / float64(len(r.GPUs))
		g.GPUHours = plus(g.GPUHours, hours)
		g.BusyPct = g.busy.add(card.RunBusyPct, hours)
		g.SMActivePct = g.work.add(card.RunSMActivePct, hours)
		if used := cmp.Or(card.RunSMActivePct, card.RunBusyPct); used != nil {
			g.WastedGPUHours, wasted = plus(g.WastedGPUHours, hours*(1-*used/100)), wasted+hours*(1-*used/100)
		}
		g.WastedAtLeast = g.WastedAtLeast || card.RunSMActivePct == nil
	}
	if wasted >= g.mostWasted {
		g.mostWasted, g.Finding = wasted, nil
		if len(r.Findings) > 0 {
			g.Finding = &r.Findings[0].ID
		}
	}
}

func nameOf(by, dir string, r *model.Report) string {
	switch job := r.Job.Scheduled; {
	case by == "user":
		return ptr.Deref(r.Job.User, "unknown")
	case job != nil && job.Name != nil && *job.Name != job.ID:
		return job.ID + " " + *job.Name
	case job != nil:
		return job.ID
	}
	return filepath.Clean(dir)
}

// Write reads the runs and writes the table. A run that cannot be read is named in it, and is no error.
func Write(w io.Writer, opts Options) error {
	if opts.By != "user" && opts.By != "job" {
		return fmt.Errorf("cannot add up by %q; use --by user or --by job", opts.By)
	}
	runs, problems := summary.Find(maxDepth, opts.Dirs...)
	if len(runs) == 0 {
		return cmp.Or(
			append(problems,
				errors.New("there is no run in or below "+strings.Join(opts.Dirs, ", ")+"; name the directory that holds them"))...)
	}
	// Simulated runs count only where there is nothing else.
	t := table{By: opts.By, Skipped: []string{}, Simulated: !slices.ContainsFunc(runs, func(r summary.Found) bool { return !r.Simulated })}
	groups := map[string]*group{}
	for _, run := range runs {
		r, err := run.Figures()
		if err == nil && r.Simulated != t.Simulated {
			err = fmt.Errorf("%s is simulated", run.Dirs[0])
		}
		if err != nil {
			problems = append(problems, err)
			continue
		}
		if who := r.Job.User; who != nil && strings.Trim(*who, "0123456789") == "" {
			if account, err := user.LookupId(*who); err == nil {
				r.Job.User = &account.Username
			}
		}
		name := nameOf(opts.By, run.Dirs[0], r)
		groups[name] = cmp.Or(groups[name], &group{Name: name})
		groups[name].add(run.Dirs[0], r)
	}
	for _, problem := range problems {
		t.Skipped = append(t.Skipped, problem.Error())
	}
	t.Groups = slices.AppendSeq([]*group{}, maps.Values(groups))
	slices.SortFunc(t.Groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(ptr.Deref(b.WastedGPUHours, -1), ptr.Deref(a.WastedGPUHours, -1)), cmp.Compare(a.Name, b.Name))
	})
	return t.document().Write(w, opts.Format, t)
}

func (t *table) document() document.Document {
	d := new(document.Section)
	d.Headf("gpuprof: GPU use by %s, the most wasteful first", t.By)
	if t.Simulated {
		d.Sayf("SIMULATED runs: no figure below was measured.")
	}
	table := d.Table("llrrrrl",
		t.By, map[string]string{"user": "runs", "job": "user"}[t.By], "GPU-hours", "busy", "work", "wasted",
		"first finding")
	table.MaxCell = 30
	for _, g := range t.Groups {
		second := map[string]string{"user": fmt.Sprint(len(g.Runs)), "job": ptr.Deref(g.User, "-")}[t.By]
		wasted := units.Or(g.WastedGPUHours, units.Hours)
		if g.WastedAtLeast && g.WastedGPUHours != nil {
			wasted = ">" + wasted
		}
		table.Add(document.Ending(g.Name, table.MaxCell), second, units.Or(g.GPUHours, units.Hours),
			units.Or(g.BusyPct, units.Percent), units.Or(g.SMActivePct, units.Percent), wasted, ptr.Deref(g.Finding, ""))
	}
	d.Sayf(
		"Busy and work (SM active) cover whole runs, start-up included. Wasted is GPU-hours with no work; with >, work was not measured on every card, and there only idle time counts.")
	for _, why := range t.Skipped {
		d.Itemf("Left out: %s", why)
	}
	return document.Document{d}
}
