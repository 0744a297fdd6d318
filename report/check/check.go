// Package check holds runs against limits and baselines, for CI. docs/check.md describes it.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const pass, cannotTell, fail = compare.Pass, compare.CannotTell, compare.Fail

// Options says what to check. Its text is as the flags of `gpuprof check` take it.
type Options struct {
	// Runs and Baselines are run directories or JSON reports.
	Runs, Baselines []string
	Max, Min        []string
	LimitsFile      string
	Tolerance       string
	Workload        trace.Workload
	// Format is text, json, markdown or junit.
	Format string
}

// outcome is the JSON form.
type outcome struct {
	// Verdict is "pass", "fail" or "cannot_tell".
	Verdict compare.Verdict `json:"verdict"`
	// Simulated is true if any run was simulated.
	Simulated bool `json:"simulated"`
	// Clock is that of the comparison with a baseline: "device" or "host". It is nil if there was none.
	Clock *compare.Clock `json:"clock"`
	// Checks lists each check's "name", "verdict" and "detail", and the "figure" that it tests.
	Checks []result `json:"checks"`
	// Notes lists remarks that do not change the verdict.
	Notes []string `json:"notes"`
}

type result struct {
	Name    string          `json:"name"`
	Verdict compare.Verdict `json:"verdict"`
	Detail  string          `json:"detail"`
	Figure  string          `json:"figure"`
	// Value, Limit and Baseline are in the unit of the figure's key in the report.
	Value    *float64 `json:"value"`
	Limit    *float64 `json:"limit"`
	Baseline *float64 `json:"baseline"`

	// These are the median's change and its interval.
	ChangePct     *float64 `json:"change_pct"`
	ChangeLowPct  *float64 `json:"change_low_pct"`
	ChangeHighPct *float64 `json:"change_high_pct"`
}

// Run writes the outcome, and gives the exit code for it: 0 for a pass, 1 for a failure, and 3 if it cannot tell.
// An error is bad input, and comes before any output.
func Run(w io.Writer, opts Options) (exitCode int, _ error) {
	rules, tolerance, err := readRules(opts)
	if err != nil {
		return 0, err
	}
	runs, err := compare.Read(opts.Runs, opts.Workload)
	if err != nil {
		return 0, err
	}
	baselines, err := compare.Read(opts.Baselines, opts.Workload)
	if err != nil {
		return 0, err
	}
	o := outcome{Checks: []result{}, Notes: []string{}}
	for _, run := range runs {
		figures := compare.FiguresOf(run.Report)
		for _, l := range rules.limits {
			held, err := l.hold(run.Report, figures)
			if err != nil {
				return 0, err
			}
			if len(runs) > 1 {
				held.Name += " in " + run.Path
			}
			o.Checks = append(o.Checks, held)
		}
	}
	if len(baselines) > 0 {
		o.compare(baselines, runs, tolerance)
	} else if cmp.Or(opts.Tolerance, rules.tolerance) != "" {
		o.Notes = append(o.Notes, "The tolerance was not checked, since no --baseline was given.")
	}
	for _, run := range append(runs, baselines...) {
		o.vet(run)
	}
	for _, c := range o.Checks {
		o.Verdict = max(o.Verdict, c.Verdict)
	}
	return map[compare.Verdict]int{pass: 0, fail: 1, cannotTell: 3}[o.Verdict], o.write(w, opts.Format)
}

func readRules(opts Options) (r rules, tolerance float64, err error) {
	if opts.LimitsFile != "" {
		err = r.readFile(opts.LimitsFile)
	}
	if slices.Contains(slices.Concat(opts.Runs, opts.Baselines), "") {
		err = errors.New("a run or a baseline has an empty name; is a variable unset?")
	}
	for _, text := range opts.Max {
		err = cmp.Or(err, r.add("--max", "max", text))
	}
	for _, text := range opts.Min {
		err = cmp.Or(err, r.add("--min", "min", text))
	}
	pct, badTolerance := compare.Percent.Parse(cmp.Or(opts.Tolerance, r.tolerance, "5%"), false)
	switch {
	case err != nil:
	case badTolerance != nil:
		err = fmt.Errorf("tolerance: %w", badTolerance)
	case len(opts.Runs) == 0:
		err = errors.New("no run given; use `gpuprof check --baseline BASE RUN`")
	case len(r.limits)+len(opts.Baselines) == 0:
		err = errors.New("nothing to check; give --baseline, --max, --min, or --limits with a limit in it")
	}
	return r, pct / 100, err
}

// List writes the name of every figure that a limit can name, with its value in a run.
func List(w io.Writer, opts Options) error {
	runs, err := compare.Read(opts.Runs, opts.Workload)
	if err != nil {
		return err
	} else if len(runs) != 1 {
		return errors.New("--list takes one run; use `gpuprof check --list DIR`")
	}
	return writeList(w, compare.FiguresOf(runs[0].Report), opts.Format)
}
