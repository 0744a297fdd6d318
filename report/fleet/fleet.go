// Package fleet adds up many runs, or a store's jobs, the most wasteful first.
package fleet

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// The text has no more rows than this.
const maxRows = 100

// Options says which runs to add up, and how.
type Options struct {
	// Dirs are run directories or have them below, or are stores.
	Dirs []string
	// Store, if it is set, is one more, which may be empty as yet.
	Store string
	// By is user, account, partition, job, finding, node or card.
	By string
	// Since, unless it is zero, leaves out the jobs that ended earlier.
	Since time.Time
	// Format is text, json or markdown.
	Format string
}

// table is the JSON form.
type table struct {
	// By and Since are the flags of those names.
	By    string     `json:"by"`
	Since *time.Time `json:"since"`
	// Simulated is true if the runs were simulated.
	Simulated bool `json:"simulated"`
	// Groups lists the totals, the most wasteful or troubled first.
	Groups []*group `json:"groups"`
	// Skipped lists a message for each thing that was left out.
	Skipped []string `json:"skipped"`

	byName map[string]*group
}

// namers give the group that a whole job belongs to.
var namers = map[string]func(*jobs.Health) *string{
	"user":      func(r *jobs.Health) *string { return r.User },
	"account":   func(r *jobs.Health) *string { return r.Account },
	"partition": func(r *jobs.Health) *string { return r.Partition },
	"job": func(r *jobs.Health) *string {
		if r.Name != nil && *r.Name != r.JobID {
			return new(r.JobID + " " + *r.Name)
		}
		return &r.JobID
	},
}

func (t *table) isOfHardware() bool { return t.By == "node" || t.By == "card" }

func (t *table) group(name string) *group {
	if t.byName[name] == nil {
		t.byName[name] = &group{Name: name}
	}
	return t.byName[name]
}

func (t *table) add(j jobs.Job) {
	if t.isOfHardware() {
		t.addHardware(j)
		return
	}
	if t.By == "finding" {
		t.addCauses(j)
		return
	}
	g := t.group(ptr.Deref(namers[t.By](j.Verdict()), "unknown"))
	g.add(j, j.Rows)
	if t.By == "user" || t.By == "job" {
		g.User = cmp.Or(g.User, j.Verdict().User)
	}
}

// Write reads the runs and writes the table. A run that cannot be read is named in it, and is no error.
func Write(w io.Writer, opts Options) error {
	t := &table{By: opts.By, Skipped: []string{}, byName: map[string]*group{}}
	if namers[t.By] == nil && t.By != "finding" && !t.isOfHardware() {
		return fmt.Errorf("cannot add up by %q; use --by user, account, partition, job, finding, node or card", opts.By)
	}
	if !opts.Since.IsZero() {
		t.Since = &opts.Since
	}
	var others []string
	for _, dir := range append([]string{opts.Store}, opts.Dirs...) {
		if dir == "" {
			continue
		}
		if dir != opts.Store && !jobs.IsStore(dir) {
			others = append(others, dir)
		} else if err := t.addStore(dir, opts.Since); err != nil {
			return err
		}
	}
	if len(others) > 0 {
		if err := t.addRuns(others, opts.Since); err != nil {
			return err
		}
	}
	t.Groups = slices.AppendSeq([]*group{}, maps.Values(t.byName))
	slices.SortFunc(t.Groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.troubledShare(), a.troubledShare()),
			cmp.Compare(ptr.Deref(b.WastedGPUHours, -1), ptr.Deref(a.WastedGPUHours, -1)), cmp.Compare(a.Name, b.Name))
	})
	return t.document().Write(w, opts.Format, t)
}

func (t *table) document() document.Document {
	d, since := new(document.Section), ""
	if t.Since != nil {
		since = " since " + t.Since.Format("2006-01-02 15:04")
	}
	if t.isOfHardware() {
		d.Headf("gpuprof: trouble by %s%s, the most often troubled first", t.By, since)
	} else {
		d.Headf("gpuprof: GPU use by %s%s, the most wasteful first", t.By, since)
	}
	if t.Simulated {
		d.Sayf("SIMULATED runs: no figure below was measured.")
	}
	switch shown := t.Groups[:min(len(t.Groups), maxRows)]; {
	case len(shown) == 0:
		d.Sayf("No job that you may read has ended%s.", since)
	case t.isOfHardware():
		t.describeHardware(d, shown)
	default:
		t.describeWaste(d, shown)
	}
	for _, why := range t.Skipped {
		d.Itemf("Left out: %s", why)
	}
	return document.Document{d}
}

func (t *table) describeWaste(d *document.Section, shown []*group) {
	second, last := "runs", "first finding"
	switch t.By {
	case "job":
		second = "user"
	case "finding":
		last = "which is"
	}
	table := d.Table("llrrrrl", t.By, second, "GPU-hours", "busy", "work", "wasted", last)
	table.MaxCell = 30
	for _, g := range shown {
		cell := units.Count(g.Jobs)
		if t.By == "job" {
			cell = ptr.Deref(g.User, "-")
		}
		finding := ptr.Deref(g.Finding, "")
		if t.By == "finding" {
			finding = cmp.Or(otherCauses[g.Name], findings.CauseName(g.Name))
		}
		table.Add(document.Ending(g.Name, table.MaxCell), cell, units.Or(g.GPUHours, units.Hours),
			units.Or(g.BusyPct, units.Percent), units.Or(g.SMActivePct, units.Percent), g.Wasted(), finding)
	}
	d.More(len(t.Groups) - len(shown))
	d.Sayf("%s", jobs.TotalNote)
	if t.By == "finding" {
		d.Sayf("Each job's ledger divides its waste among causes, and its GPU-hours are divided likewise.")
	}
}
