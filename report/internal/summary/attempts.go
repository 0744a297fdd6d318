package summary

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// byAttempt keeps each attempt's own figures, in a run that has several. Its zero value is for any other.
type byAttempt struct {
	// earlier are over, and have only what combining them takes. latest may still take rows.
	earlier []*model.Report
	latest  *Summary
}

// begin starts the next attempt with the rows that it has so far, which it takes over.
func (a *byAttempt) begin(manifests []trace.Manifest, rows *Summary) {
	if a.latest != nil {
		r := a.latest.Figures()
		slim := &model.Report{Run: r.Run, Findings: r.Findings, Time: r.Time, Cards: r.Cards}
		slim.Steps = model.Steps{
			Count: r.Steps.Count, Warmup: r.Steps.Warmup, Captured: r.Steps.Captured, Steady: r.Steps.Steady,
			FirstStepsOnly: r.Steps.FirstStepsOnly, Basis: r.Steps.Basis, Duration: r.Steps.Duration,
			InTurn: r.Steps.InTurn,
		}
		for _, rank := range r.Ranks {
			slim.Ranks = append(slim.Ranks, model.Rank{Host: rank.Host, PID: rank.PID, StartedAt: rank.StartedAt})
		}
		a.earlier = append(a.earlier, slim)
	}
	a.latest = rows
	for _, m := range manifests {
		rows.AddManifest(m)
	}
}

func hasRecorder(manifests []trace.Manifest, recorder string) bool {
	return slices.ContainsFunc(manifests, func(m trace.Manifest) bool { return m.Recorder == recorder })
}

// combine replaces what makes no sense across the gaps between attempts: the counts and the time's uses.
// It gives each attempt's own report.
func (a *byAttempt) combine(whole *model.Report) []*model.Report {
	reports := append(slices.Clone(a.earlier), a.latest.Figures())
	type process struct {
		trace.ProcessID
		startUS int64
	}
	attemptOf := map[process]*int{}
	whole.Time = nil
	for i, r := range reports {
		if i < len(whole.Attempts) {
			whole.Attempts[i].Steps, whole.Attempts[i].Duration = &r.Steps.Count, r.Steps.Duration
			whole.Attempts[i].Basis = r.Steps.Basis
		}
		for _, rank := range r.Ranks {
			attemptOf[process{rank.ID(), rank.StartedAt.UnixMicro()}] = new(i + 1)
		}
		whole.Unmeasured = append(whole.Unmeasured, lo.Uniq(lo.Without(r.Unmeasured, whole.Unmeasured...))...)
		if r.Steps.Duration != nil {
			whole.Cards = r.Cards
		}
		whole.Time = addTime(whole.Time, r.Time)
	}
	for i, rank := range whole.Ranks {
		whole.Ranks[i].Attempt = attemptOf[process{rank.ID(), rank.StartedAt.UnixMicro()}]
	}
	addCounts(&whole.Steps, reports)
	return reports
}

// addCounts makes the counts, which are one process's, those of all attempts.
func addCounts(whole *model.Steps, attempts []*model.Report) {
	var sum model.Steps
	for _, r := range attempts {
		own := &r.Steps
		sum.Count, sum.Warmup, sum.Captured = sum.Count+own.Count, sum.Warmup+own.Warmup, sum.Captured+own.Captured
		sum.InTurn.AfterWarmup += own.InTurn.AfterWarmup
		// An attempt's own report times steps for want of better ones, which the whole may have.
		switch {
		case own.FirstStepsOnly && !whole.FirstStepsOnly:
			sum.Warmup += own.Count
		case whole.IsOnDevice() && !own.IsOnDevice():
		case ptr.Deref(own.Basis, "") != model.HostSide || ptr.Deref(whole.Basis, "") == model.HostSide:
			sum.Steady += own.Steady
			sum.InTurn.Timed += own.InTurn.Timed
		}
	}
	// Rows whose manifest is lost are in no attempt.
	if sum.Count < whole.Count {
		return
	}
	whole.Count, whole.Warmup, whole.Captured, whole.Steady = sum.Count, sum.Warmup, sum.Captured, sum.Steady
	whole.InTurn = sum.InTurn
	if whole.Tail != nil {
		whole.Tail.EnoughSteps = whole.Steady >= model.LeastStepsForP99
	}
}

func markOnlyAttempt(r *model.Report) {
	only := &r.Attempts[0]
	only.Steps, only.Duration, only.Basis = &r.Steps.Count, r.Steps.Duration, r.Steps.Basis
	for i := range r.Ranks {
		r.Ranks[i].Attempt = &only.Number
	}
	for i := range r.Findings {
		r.Findings[i].Attempt = &only.Number
	}
}

func addTime(sum, next *model.Time) *model.Time {
	if next == nil {
		return sum
	}
	if sum == nil {
		sum = &model.Time{Uses: map[string]model.Use{}}
	}
	sum.Use = addUse(sum.Use, next.Use)
	for name, use := range next.Uses {
		sum.Uses[name] = addUse(sum.Uses[name], use)
	}
	sum.SharePct = 100
	for name, use := range sum.Uses {
		use.SharePct = math.Round(1e5*float64(use.WallNS)/float64(max(sum.WallNS, 1))) / 1e3
		sum.Uses[name] = use
	}
	return sum
}

func addUse(sum, next model.Use) model.Use {
	sum.WallNS, sum.GPUHours = sum.WallNS+next.WallNS, stats.Plus(sum.GPUHours, next.GPUHours)
	return sum
}

// LoadAttempt reads the rows of one attempt, counted from 1, of the run in dirs.
func LoadAttempt(number int, dirs ...string) (*Summary, error) {
	run, err := openRun(dirs)
	if err != nil {
		return nil, err
	}
	attempts := trace.Attempts(run.manifests)
	if number < 1 || number > len(attempts) {
		return nil, fmt.Errorf("%s has no attempt %d; give a number from 1 to %d", dirs[0], number, len(attempts))
	}
	run.manifests = attempts[number-1]
	run.parts = slices.DeleteFunc(run.parts, func(p trace.Part) bool { return !hasRecorder(run.manifests, p.Recorder) })
	return run.assemble(noSnapshots), nil
}
