package sections

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// costSection says how the run was measured and what that cost.
func costSection(l *section, r *model.Report) {
	if r.Job.Imported {
		return
	}
	l.captures(r.Captures)
	o := r.Overhead
	recorder := fmt.Sprintf("recorder %s CPU, %s", units.Or(o.RecorderCPUNS, duration), units.Or(o.RecorderMaxRSSBytes, size))
	if o.RecorderCPUNS == nil && o.RecorderMaxRSSBytes == nil {
		recorder = "recorder " + dash
	}
	l.Sayf("Profiling cost: %s; %s.", probeCost(r), recorder)
	if o.UnsampledOverBudget {
		l.Sayf("Step marks and blocking calls alone overran the budget, at %s: they are never sampled.", finePercent(*o.UnsampledPct))
	}
	var sources []string
	for _, what := range slices.Sorted(maps.Keys(r.Sources)) {
		sources = append(sources, what+" = "+r.Sources[what])
	}
	l.sayList("Sources: %s.", sources, "; ")
}

func probeCost(r *model.Report) string {
	o := r.Overhead
	if o.ProbePct == nil && r.Sources["probes"] == "off" {
		return "no probes"
	}
	var context []string
	// In a short run the worst ten seconds are mostly time in which nothing was probed.
	if o.ProbePct != nil && o.PeakProbePct != nil && *o.PeakProbePct < *o.ProbePct {
		context = append(context, finePercent(*o.PeakProbePct)+" over a full 10 s")
	} else if o.PeakProbePct != nil {
		context = append(context, "worst 10 s "+finePercent(*o.PeakProbePct))
	}
	if o.BudgetPct != nil {
		context = append(context, fmt.Sprintf("budget %.4g%%", *o.BudgetPct))
	}
	cost := "probes " + units.Or(o.ProbePct, finePercent)
	if len(context) > 0 {
		cost += " (" + strings.Join(context, ", ") + ")"
	}
	return cost
}

var triggers = map[string]string{"steady": ", once steady", "slower": ", once slower", "request": ", on request"}

// captures lists the latest.
func (l *section) captures(all []model.Capture) {
	earlier := max(len(all)-l.limit(3, unlimited), 0)
	for _, c := range all[earlier:] {
		after := "too few steps to compare before and after"
		if c.SlowdownPct != nil {
			after = fmt.Sprintf("step time afterwards changed by %+.1f%%", *c.SlowdownPct)
		}
		l.Sayf("Captured %s from step %d%s: paused %s; %s.",
			units.Counted(c.Steps, "step"), c.FirstStep, triggers[c.Trigger], units.Or(c.PauseNS, duration), after)
	}
	l.More(earlier)
}

// gapsSection says what was not measured and what was lost.
func gapsSection(l *section, r *model.Report) {
	l.RunsOn = true
	shown := min(len(r.Unmeasured), l.limit(6, unlimited))
	if shown > 0 && l.medium == Screen {
		l.say(l.Title)
	}
	for _, u := range r.Unmeasured[:shown] {
		message := u.What + ": " + strings.TrimSuffix(u.Why, ".") + "."
		if u.Remedy != "" {
			message += " Remedy: " + strings.TrimSuffix(u.Remedy, ".") + "."
		}
		l.Itemf("%s", message)
	}
	l.More(len(r.Unmeasured) - shown)

	var losses []string
	for _, cause := range slices.Sorted(maps.Keys(r.Losses)) {
		losses = append(losses, count(r.Losses[cause])+" "+strings.ReplaceAll(cause, "_", " "))
	}
	l.sayList("Missing from these figures: %s.", losses, ", ")
}
