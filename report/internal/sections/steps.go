package sections

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// From this share of steps, it is not worth saying that the rest have no phases.
const mostlySampledPct = 90

func stepsSection(l *section, r *model.Report) {
	switch s := &r.Steps; {
	case s.Duration != nil:
		l.say(stepsTitle(r))
		l.stepTable(s)
		l.stepNotes(s)
		if s.Phases["data"] == nil && s.Phases["forward"] != nil {
			l.Sayf("With no DataLoader, forward also holds batch making and evaluation%s.",
				lo.Ternary(r.Job.Imported, "", "; --phase can mark them"))
		}
		if r.Sources["marks"] == trace.JAXMarks {
			l.Sayf("In JAX, graph is the jitted calls, gpu_wait the wait for their results, and data the time between.")
		}
		if !r.Job.Imported && len(s.Stretches) == 0 {
			l.sayList("%s", tail(s), " ")
		}
		l.stretches(s)
		l.sayList("Throughput in steady steps: %s.", throughput(r.Throughput), ", ")
		if len(r.Attempts) < 2 {
			l.restarts(r.Ranks)
		}
		if d := cmp.Or(s.Eval.DeviceDuration, s.Eval.Duration); d != nil {
			l.Sayf("Evaluation, kept apart from steps: %s in all, p50 %s, p99 %s.",
				units.Counted(s.Eval.Total, "batch"), duration(d.P50NS), duration(d.P99NS))
		}
	case s.Captured > 0:
		l.Sayf("%s, all of them warm-up or captured, so there is no usual step to time.", units.Counted(s.Count, "step"))
	case s.Eval.Duration != nil:
		l.Sayf("No training steps were seen, and %s of inference. %s", units.Counted(s.Eval.Total, "batch"), clockOf(s.Eval.DevicePhases))
		l.batchTable(&s.Eval)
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
		return fmt.Sprintf("%s, %s left out as warm-up and %s as captured. %s", title, count(s.Warmup), count(s.Captured), clockOf(s.DevicePhases))
	}
	return fmt.Sprintf("%s, %s left out as warm-up. %s", title, count(s.Warmup), clockOf(s.DevicePhases))
}

func clockOf(devicePhases map[string]*model.Phase) string {
	return lo.Ternary(devicePhases != nil, "Times are on the GPU's clock.", "Phases are time on the host.")
}

func (l *section) stepNotes(s *model.Steps) {
	switch *s.Basis {
	case model.OnDevice:
		if pct := s.DeviceSampledPct; pct == nil {
			l.Sayf("The host runs ahead, so \"step\" is the time from when the device finished one step until it finished the next.")
		} else if *pct < mostlySampledPct {
			l.Sayf("To stay within --budget, phases on the GPU's clock are from %s of the steps.", units.Percent(*pct))
		}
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

func (l *section) restarts(ranks []model.Rank) {
	most := map[int32]int64{}
	for _, r := range ranks {
		if r.Restart != nil {
			most[*r.Restart] = max(most[*r.Restart], r.Steps)
		}
	}
	if len(most) > 1 {
		steps := lo.Map(slices.Sorted(maps.Keys(most)), func(n int32, _ int) string { return count(most[n]) })
		l.sayList("torchrun restarted the ranks. Each attempt has its own warm-up, and they took %s steps.",
			steps, ", then ")
	}
}
