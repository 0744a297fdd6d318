// Package diff sets two runs side by side, and says what explains the change.
package diff

import (
	"cmp"
	"io"
	"math"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxCalls = 6

var (
	cardFigures   = strings.Fields("gpu.busy gpu.sm_active gpu.tensor_active gpu.sm_clock gpu.throttled gpu.power gpu.memory_peak")
	hostFigures   = strings.Fields("host.cpus_used host.run_queue_wait host.memory_peak host.rss_peak")
	memoryFigures = strings.Fields("memory.peak_allocated memory.peak_reserved memory.headroom")
)

// Options names two runs, each a directory or a JSON report.
type Options struct {
	Base, Run string
	Workload  trace.Workload
	// Format is text, json or markdown.
	Format string
}

// comparison is the JSON form.
type comparison struct {
	// Base and Run are the two paths.
	Base string `json:"base"`
	Run  string `json:"run"`
	// These are as in the report, for both runs together.
	Simulated bool     `json:"simulated"`
	Complete  bool     `json:"complete"`
	Damaged   []string `json:"damaged"`
	// Summary is the change in words.
	Summary string `json:"summary"`
	// Clock is that of the step times: "device" or "host". It is nil if they cannot be compared.
	Clock *compare.Clock `json:"clock"`
	// Explanation is what moved most with the step, by name: a "cause", "phase", "call", "gpu", "device" and "kernel".
	Explanation explanation `json:"explanation"`
	// Ledger is each cause's time in a mean step, the most changed first. It is empty unless both runs have a ledger on
	// that clock.
	Ledger []row `json:"ledger"`
	// Steps and Phases are the main figures, and each phase's time in a mean step on the host.
	Steps  []row `json:"steps"`
	Phases []row `json:"phases"`
	// DevicePhases and HostSteps are the phases on the GPU's clock and step time on the host's, where "steps" is on the
	// GPU's.
	DevicePhases []row `json:"device_phases"`
	HostSteps    []row `json:"host_steps"`
	// Readings has the mean and the greatest of each figure that the hook measures in a step.
	Readings []row `json:"readings"`
	// Memory is the allocators' peaks and their headroom.
	Memory []row `json:"memory"`
	// Functions lists the Python functions whose time changed most, with "where" and "role" as in a hotspot.
	Functions []functionRow `json:"functions"`
	// These are the rows of the other tables.
	Calls   []row `json:"calls"`
	Device  []row `json:"device"`
	Kernels []row `json:"kernels"`
	GPUs    []row `json:"gpus"`
	Hosts   []row `json:"hosts"`
	// Differences lists what else differs.
	Differences []compare.Difference `json:"differences"`
	// NewFindings lists the findings that the base lacks.
	NewFindings []model.Finding `json:"new_findings"`
}

// explanation names a row of each kind, or is nil where none accounts for much.
type explanation struct {
	Cause  *string `json:"cause"`
	Phase  *string `json:"phase"`
	Call   *string `json:"call"`
	GPU    *string `json:"gpu"`
	Device *string `json:"device"`
	Kernel *string `json:"kernel"`
	// Function is where in the code.
	Function *trace.Frame `json:"function"`
}

type row struct {
	// Name and Unit are the figure and its unit, such as "ns" or "pct".
	Name string       `json:"name"`
	Unit compare.Unit `json:"unit"`
	// These are the two values and the change.
	Base      *float64 `json:"base"`
	Run       *float64 `json:"run"`
	ChangePct *float64 `json:"change_pct"`
}

func newRow(name string, unit compare.Unit, base, run *float64) []row {
	r := row{Name: name, Unit: unit, Base: base, Run: run}
	if base == nil && run == nil {
		return nil
	} else if base != nil && run != nil && *base != 0 {
		r.ChangePct = new(100 * (*run / *base - 1))
	}
	return []row{r}
}

// grew counts a phase or a call that only one run has as nothing in the other.
func (r row) grew() float64 { return ptr.Deref(r.Run, 0) - ptr.Deref(r.Base, 0) }

// Write writes the comparison.
func Write(w io.Writer, opts Options) error {
	var runs []compare.Run
	for _, path := range []string{opts.Base, opts.Run} {
		read, err := compare.Read([]string{path}, opts.Workload)
		if err != nil {
			return err
		}
		runs = append(runs, read[0])
	}
	timed := compare.OnOneClock(runs)
	base, run := timed.Runs[0].Report, timed.Runs[1].Report
	before, after := compare.FiguresOf(base), compare.FiguresOf(run)
	c := comparison{
		Base: opts.Base, Run: opts.Run, Simulated: base.Simulated || run.Simulated, Complete: base.Complete && run.Complete,
		Damaged: append(append([]string{}, base.Damaged...), run.Damaged...),
		Clock:   timed.Clock, Readings: rowsOf(before, after, compare.ReadingNames()),
		Ledger: ledgerRows(base, run), Memory: rowsOf(before, after, memoryFigures),
		GPUs: rowsOf(before, after, cardFigures), Hosts: rowsOf(before, after, hostFigures),
		Calls: callRows(base.Calls, run.Calls), Differences: compare.Differences(base, run),
		Device: rowsOf(before, after, deviceFigures), Kernels: kernelRows(base.Device, run.Device), Functions: functionRows(base, run),
		NewFindings: slices.DeleteFunc(append([]model.Finding{}, run.Findings...), func(f model.Finding) bool {
			return slices.ContainsFunc(base.Findings, func(old model.Finding) bool { return old.ID == f.ID })
		}),
	}
	c.addSteps(base, run, before, after)
	if timed.Obstacle != "" {
		c.Summary = "Cannot tell which run is faster: " + timed.Obstacle + "."
	} else {
		c.explain(base, run)
		c.Summary = strings.TrimSpace(c.Summary + " " + timed.Note)
	}
	return c.document().Write(w, opts.Format, c)
}

func rowsOf(before, after compare.Figures, names []string) []row {
	mean := func(f *compare.Figure) *float64 {
		return stats.MeanOf(f.Values, func(v compare.Value) *float64 { return v.Number })
	}
	rows := []row{}
	for _, name := range names {
		rows = append(rows, newRow(name, before.Find(name).Unit, mean(before.Find(name)), mean(after.Find(name)))...)
	}
	return rows
}

// callRows has those whose time in a step changed most.
func callRows(base, run []model.Call) []row {
	rows := []row{}
	for _, call := range slices.Concat(base, run) {
		inStep := func(calls []model.Call) *float64 {
			if at := slices.IndexFunc(calls, func(c model.Call) bool { return c.API == call.API }); at >= 0 {
				return stats.Float(calls[at].StepNS)
			}
			return nil
		}
		if call.StepNS != nil && *call.StepNS > 0 && !slices.ContainsFunc(rows, func(r row) bool { return r.Name == call.API }) {
			rows = append(rows, newRow(call.API, compare.Nanoseconds, inStep(base), inStep(run))...)
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(math.Abs(b.grew()), math.Abs(a.grew())) })
	return rows[:min(len(rows), maxCalls)]
}

// noise is the range of the median's change, if both runs can show one.
func noise(base, run *model.Report) (_ compare.Change, ok bool) {
	if compare.Unfit(base) != "" || compare.Unfit(run) != "" {
		return compare.Change{}, false
	}
	return compare.Median([]*model.Report{base}, []*model.Report{run}), true
}
