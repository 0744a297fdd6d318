package sections

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// occasionalPhases share one row of dashes when they were not measured.
var occasionalPhases = []string{"comm", "gpu_wait", "graph", "checkpoint"}

func stepsSection(l *section, r *model.Report) {
	switch s := &r.Steps; {
	case s.Duration != nil:
		l.say(stepsTitle(r))
		l.stepTable(s)
		l.stepNotes(s)
		if s.Phases["data"] == nil && s.Phases["forward"] != nil {
			l.say(noLoader(r))
		}
		if r.Sources["marks"] == trace.JAXMarks {
			l.Sayf("In JAX, graph is the jitted calls, gpu_wait the wait for their results, and data the time between.")
		}
		if !r.Job.Imported && len(s.Stretches) == 0 {
			l.say(tail(s))
		}
		l.say(stretches(s))
		l.say(throughput(r.Throughput))
		if len(r.Attempts) < 2 {
			l.restarts(r.Ranks)
		}
		if d := s.Eval.Duration; d != nil {
			l.Sayf("Evaluation, kept apart from steps: %s in all, p50 %s, p99 %s.",
				units.Counted(s.Eval.Total, "batch"), duration(d.P50NS), duration(d.P99NS))
		}
	case s.Captured > 0:
		l.Sayf("%s, all of them warm-up or captured, so there is no usual step to time.", units.Counted(s.Count, "step"))
	case s.Eval.Duration != nil:
		l.Sayf("No training steps were seen, and %s of inference. Phases are time on the host.", units.Counted(s.Eval.Total, "batch"))
		table := l.timeTable()
		addTimes(table, "batch", s.Eval.Duration, "")
		addPhases(table, s.Eval.Phases)
	default:
		l.Sayf("No training steps were seen.")
	}
	l.checkpoints(r.Spans)
	l.metrics(r.Metrics)
}

func stepsTitle(r *model.Report) string {
	s := &r.Steps
	title := units.Counted(s.Count, "step")
	if total := r.Job.TotalSteps; total != nil && *total != s.Count {
		title += " of " + count(*total)
	}
	switch n, all := len(r.Ranks), stepsOfAttempts(r.Attempts); {
	case all != nil:
		title = fmt.Sprintf("%s in %d attempts", units.Counted(*all, "step"), len(r.Attempts))
	case s.Unranked > 0:
		title = fmt.Sprintf("Up to %s in each of over %s", title, units.Counted(n, "process"))
	case n > 1 && s.Total == s.Count*int64(n):
		title = fmt.Sprintf("%s in each of %s", title, units.Counted(n, "process"))
	case n > 1:
		title = fmt.Sprintf("Up to %s in each of %s", title, units.Counted(n, "process"))
	}
	switch {
	case s.FirstStepsOnly:
		return title + ". A first step includes warm-up, so later ones would likely be faster."
	case r.Job.Imported:
		return title + ". Phases are time on the host."
	case s.Captured > 0:
		return fmt.Sprintf("%s, %s left out as warm-up and %s as captured. Phases are time on the host.", title, count(s.Warmup), count(s.Captured))
	}
	return fmt.Sprintf("%s, %s left out as warm-up. Phases are time on the host.", title, count(s.Warmup))
}

func (l *section) timeTable() *document.Table {
	return l.Table("lrrrrr", "", "p50", "p99", "mean", "max", "share")
}

func (l *section) stepTable(s *model.Steps) {
	table := l.timeTable()
	if *s.Basis == model.BetweenSynchronizes {
		addTimes(table, "step", s.Duration, "")
	}
	label := "step, host-side"
	if *s.Basis == model.EachStep {
		label = "step"
	}
	addTimes(table, label, s.HostDuration, "")
	table.Rows[0].Histogram = s.Histogram
	addPhases(table, s.Phases)
}

func addPhases(table *document.Table, phases map[string]*model.Phase) {
	shares := tenthsOfPercent(phases)
	var absent []string
	for _, name := range model.PhaseNames {
		switch phase := phases[name]; {
		case phase != nil:
			row := addTimes(table, indent+name, &phase.Distribution, fmt.Sprintf("%.1f%%", shares[name]/10))
			row.Class, row.Histogram = name, phase.Histogram
		case slices.Contains(occasionalPhases, name):
			absent = append(absent, name)
		default:
			addTimes(table, indent+name, nil, dash)
		}
	}
	if len(absent) > 0 {
		addTimes(table, indent+strings.Join(absent, ", "), nil, dash)
	}
}

func addTimes(table *document.Table, label string, d *model.Distribution, share string) *document.Row {
	if d == nil {
		return table.Add(label, dash, dash, dash, dash, share)
	}
	return table.Add(label, duration(d.P50NS), duration(d.P99NS), duration(d.MeanNS), duration(d.MaxNS), share)
}

// tenthsOfPercent rounds the shares by largest remainder, so that they still add to 100.
func tenthsOfPercent(phases map[string]*model.Phase) map[string]float64 {
	tenths := map[string]float64{}
	var names []string
	var short float64
	remainder := func(name string) float64 { return 10*phases[name].SharePct - tenths[name] }
	for _, name := range model.PhaseNames {
		if phase := phases[name]; phase != nil {
			names = append(names, name)
			tenths[name] = math.Floor(10 * phase.SharePct)
			short += remainder(name)
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(remainder(b), remainder(a)) })
	for _, name := range names[:int(math.Round(short))] {
		tenths[name]++
	}
	return tenths
}

func (l *section) stepNotes(s *model.Steps) {
	switch *s.Basis {
	case model.BetweenSynchronizes:
		l.Sayf("Only some steps wait for the GPU, so \"step\" is the time per step between synchronizes.")
	case model.HostSide:
		l.Sayf("Steps seldom or never synchronize, so times are host-side: the GPU may be running behind.")
	}
	if s.LaunchWaitNS != nil {
		l.Sayf("Launches blocked in a full queue: an estimated %s a step of that is counted as gpu_wait.", duration(*s.LaunchWaitNS))
	}
	switch {
	case s.SlowedKept:
		l.Sayf("Sampling slowed most steps (%s) by over 2%%, so they are kept; lower --budget for truer times.", count(s.Slowed))
	case s.Slowed > 0 && *s.Basis == model.BetweenSynchronizes:
		l.Sayf("Left out of the host-side rows: %s of %s, which sampling slowed by over 2%%.",
			count(s.Slowed), units.Counted(s.Total, "step"))
	case s.Slowed > 0:
		l.Sayf("Also left out: %s of %s, which sampling slowed by over 2%%.", count(s.Slowed), units.Counted(s.Total, "step"))
	}
}

func noLoader(r *model.Report) string {
	const holds = "With no DataLoader, forward also holds batch making and evaluation"
	if r.Job.Imported {
		return holds + "."
	}
	return holds + "; --phase can mark them."
}

func (l *section) restarts(ranks []model.Rank) {
	most := map[int32]int64{}
	for _, r := range ranks {
		if r.Restart != nil {
			most[*r.Restart] = max(most[*r.Restart], r.Steps)
		}
	}
	var steps []string
	for _, restart := range slices.Sorted(maps.Keys(most)) {
		steps = append(steps, count(most[restart]))
	}
	if len(steps) > 1 {
		l.Sayf("torchrun restarted the ranks. Each attempt has its own warm-up, and they took %s steps.", strings.Join(steps, ", then "))
	}
}

func rankName(r model.Rank) string {
	if r.Rank != nil {
		return fmt.Sprintf("rank %d", *r.Rank)
	}
	return fmt.Sprintf("pid %d on %s", r.PID, r.Host)
}
