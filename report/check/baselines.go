package check

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

func (o *outcome) compare(baselines, runs []compare.Run, tolerance float64) {
	within := fmt.Sprintf(" within %.4g%% of the baseline", 100*tolerance)
	o.noteNewFindings(baselines, runs)
	timed := compare.OnOneClock(slices.Concat(runs, baselines))
	runs, baselines, o.Clock = timed.Runs[:len(runs)], timed.Runs[len(runs):], timed.Clock
	if why := o.obstacle(timed); why != "" {
		o.Checks = append(o.Checks, result{Name: "steps" + within, Figure: "step.p50", Verdict: cannotTell, Detail: why + "."})
		return
	}
	if timed.Note != "" {
		o.Notes = append(o.Notes, timed.Note)
	}
	reports := lo.Map(slices.Concat(baselines, runs), func(run compare.Run, _ int) *model.Report { return run.Report })
	all, unit := compare.ForLikeWork(reports)
	base, run := all[:len(baselines)], all[len(baselines):]
	if unit != "" {
		o.Notes = append(o.Notes, "Steps differ in size, so times are compared for each "+unit+": they are for as many as a step of the baseline has.")
	}
	c, percent := compare.Median(base, run), func(ratio float64) *float64 { return new(100 * (ratio - 1)) }
	median := result{
		Name: "step.p50" + within, Figure: "step.p50", Verdict: c.Against(tolerance), Value: &c.RunNS, Baseline: &c.BaseNS,
		Limit: new(c.BaseNS * (1 + tolerance)), ChangePct: percent(c.Ratio), ChangeLowPct: percent(c.Low), ChangeHighPct: percent(c.High),
		Detail: fmt.Sprintf("It went from %s to %s: %s, and between %s and %s given the noise.",
			duration(c.BaseNS), duration(c.RunNS), units.Change(c.Ratio), units.Change(c.Low), units.Change(c.High)),
	}
	if median.Verdict == cannotTell {
		median.Detail += " That spans the tolerance: run more steps, give several runs on each side, or use a quieter machine."
	}
	o.Checks = append(o.Checks, median)
	// A slower median takes the tail along.
	if median.Verdict != fail {
		o.Checks = append(o.Checks, tail("the tail"+within, base, run, c.Allowance(tolerance)))
	}
}

func (o *outcome) noteNewFindings(baselines, runs []compare.Run) {
	known := map[string]bool{}
	for i, run := range slices.Concat(baselines, runs) {
		for _, f := range run.Findings {
			if i >= len(baselines) && !known[f.ID] {
				o.Notes = append(o.Notes, "New finding: "+f.Summary)
			}
			known[f.ID] = true
		}
	}
}

func tail(name string, base, run []*model.Report, allowance float64) result {
	e := compare.Tail(base, run, allowance)
	was, is := float64(base[0].Steps.Duration.P99NS), float64(run[0].Steps.Duration.P99NS)
	r := result{Name: name, Figure: "step.p99", Verdict: e.Against(allowance), Value: &is, Baseline: &was}
	if e.Recurs && r.Verdict == fail {
		r.Detail = fmt.Sprintf("p99 went from %s to %s. Steps far slower than any of the baseline's recur every %d.",
			duration(was), duration(is), *run[0].Steps.Tail.EverySteps)
		return r
	}
	r.Detail = fmt.Sprintf("p99 went from %s to %s", duration(was), duration(is)) + map[compare.Verdict]string{
		pass:       ", and slow steps are no commoner than chance allows.",
		fail:       fmt.Sprintf(". %.3g%% of steps take %s or more, where %.3g%% of the baseline's came near that.", 100*e.RunShare, units.Duration(e.ThresholdNS), 100*e.BaseShare),
		cannotTell: fmt.Sprintf(", and the mean changed by %s, but the slow steps are too few to tell from chance. Run more steps.", units.Change(e.MeanRatio)),
	}[r.Verdict]
	return r
}

// obstacle says why the runs cannot be compared, and notes the lesser differences between them.
func (o *outcome) obstacle(timed compare.Timed) string {
	all := timed.Runs
	for _, run := range all {
		if why := compare.Unfit(run.Report); why != "" {
			return run.Path + " " + why
		}
	}
	for _, other := range all[1:] {
		if other.RunID != nil && reflect.DeepEqual([]any{other.RunID, other.Job.StartedAt}, []any{all[0].RunID, all[0].Job.StartedAt}) {
			o.Notes = append(o.Notes, other.Path+" and "+all[0].Path+" are the same run, so comparing them shows nothing.")
		}
		for _, d := range compare.Differences(other.Report, all[0].Report) {
			said := fmt.Sprintf("The runs differ in %s: %s has %s, and %s has %s", d.What, other.Path, d.Base, all[0].Path, d.Run)
			switch {
			case d.What == compare.Basis && timed.Obstacle != "": // The obstacle says it better.
			case d.Decisive && d.What == compare.BatchSize:
				return said + ". Record each with --tokens-per-step or --samples-per-step, to compare the time for like work"
			case d.Decisive:
				return said
			default:
				o.Notes = append(o.Notes, said+".")
			}
		}
	}
	// Recording a run again would mend only this one.
	return timed.Obstacle
}

func duration(ns float64) string { return units.Duration(int64(ns)) }
