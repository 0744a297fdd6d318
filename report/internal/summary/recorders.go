package summary

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// recorders holds the latest manifest of each recorder, sorted by host and recorder.
type recorders []trace.Manifest

// Add takes a manifest in place of any earlier one from its recorder.
func (s *recorders) Add(m trace.Manifest) {
	// A live recorder goes on changing these.
	m.Sources, m.Losses = maps.Clone(m.Sources), maps.Clone(m.Losses)
	m.Unmeasured, m.DeviceMemory = slices.Clone(m.Unmeasured), slices.Clone(m.DeviceMemory)
	if i, found := slices.BinarySearchFunc(*s, m, byHost); found {
		(*s)[i] = m
	} else {
		*s = slices.Insert(*s, i, m)
	}
}

func byHost(a, b trace.Manifest) int {
	return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Recorder, b.Recorder))
}

// Figures combines the manifests.
func (s recorders) Figures() model.Run {
	run := model.Run{
		Complete: len(s) > 0 && lo.EveryBy(s, isClosed), Job: jobOf(s),
		Sources: sourcesOf(s), Overhead: overheadOf(s),
		Recorders: []model.Recorder{}, DeviceMemory: []model.DeviceMemory{},
		Unmeasured: []trace.Unmeasured{}, Losses: map[string]int64{}, Context: map[string]string{},
	}
	for _, m := range s {
		run.RunID = new(m.RunID)
		// Each recorder has its own account of a hang, and the one that saw most ranks is the best.
		if h := m.Hang; h != nil &&
			(run.Hang == nil || len(h.Ranks) > len(run.Hang.Ranks) || len(h.Ranks) == len(run.Hang.Ranks) && h.StalledNS > run.Hang.StalledNS) {
			run.Hang = h
		}
		run.Simulated = run.Simulated || m.Simulated
		run.Recorders = append(run.Recorders,
			model.Recorder{Host: m.Host, Name: m.Recorder, Closed: m.Closed, Exit: m.Exit, Hardware: m.Hardware})
		for _, memory := range m.DeviceMemory {
			run.DeviceMemory = append(run.DeviceMemory, model.DeviceMemory{Host: m.Host, DeviceMemory: memory})
		}
		for _, growth := range m.Growth {
			run.Growth = append(run.Growth, model.Growth{Host: m.Host, Growth: growth})
		}
		for key, value := range m.Context {
			run.Context[key] = cmp.Or(run.Context[key], value)
		}
		for _, death := range m.Deaths {
			run.Deaths = append(run.Deaths, model.Death{Host: m.Host, Death: death})
		}
		run.Unmeasured = append(run.Unmeasured, m.Unmeasured...)
		for cause, n := range m.Losses {
			if n != 0 {
				run.Losses[cause] += n
			}
		}
	}
	run.Unmeasured = lo.Uniq(run.Unmeasured)
	slices.SortStableFunc(run.Deaths, func(a, b model.Death) int { return a.Time.Compare(b.Time) })
	addAttempts(&run, s)
	return run
}

func isClosed(m trace.Manifest) bool { return m.Closed }

// sourcesOf lists the alternatives where recorders measured in different ways.
func sourcesOf(manifests []trace.Manifest) map[string]string {
	ways := map[string][]string{}
	for _, m := range manifests {
		for what, how := range m.Sources {
			ways[what] = append(ways[what], how)
		}
	}
	return lo.MapValues(ways, func(hows []string, _ string) string { return strings.Join(lo.Uniq(hows), " or ") })
}

func jobOf(manifests []trace.Manifest) model.Job {
	j := model.Job{Command: []string{}, Hosts: []string{}, Exit: exitOf(manifests)}
	var updated time.Time
	for _, m := range manifests {
		if len(j.Command) == 0 {
			j.Command = append(j.Command, m.Command...)
		}
		j.Hosts = append(j.Hosts, m.Host)
		j.Scheduled, j.User = withWorstEnd(j.Scheduled, m.Job), cmp.Or(j.User, m.User)
		j.Attached, j.TotalSteps = j.Attached || m.Attached, stats.Larger(j.TotalSteps, m.TotalSteps)
		j.Imported = j.Imported || m.Imported
		if !m.StartedAt.IsZero() && (j.StartedAt == nil || m.StartedAt.Before(*j.StartedAt)) {
			j.StartedAt = new(m.StartedAt.UTC())
		}
		updated = stats.Later(updated, m.UpdatedAt)
	}
	j.Hosts = slices.Compact(j.Hosts)
	// Every job has a process, so zero means that nobody counted.
	j.Processes = lo.EmptyableToPtr(lo.SumBy(manifests, func(m trace.Manifest) int64 { return m.Processes }))
	if j.StartedAt != nil && !updated.Before(*j.StartedAt) {
		// By the wall clock alone, which is all that a manifest on disk has.
		j.RecordedNS = new(int64(updated.Round(0).Sub(*j.StartedAt)))
	}
	return j
}

// withWorstEnd gives the first job, with the end of the next if that is worse. Each node hears of it for itself.
func withWorstEnd(first, next *trace.Job) *trace.Job {
	if first == nil || next == nil {
		return cmp.Or(first, next)
	}
	worse := func(a, b *string, good string) *string {
		if a != nil && *a != good {
			return a
		}
		return cmp.Or(b, a)
	}
	both := *first
	both.ExitCode = worse(first.ExitCode, next.ExitCode, "0:0")
	both.State = worse(first.State, next.State, model.Completed)
	return &both
}

// exitOf is the first failure, with the usage of all parts whose end was seen.
// Success needs every recorder's word.
func exitOf(manifests []trace.Manifest) *trace.Exit {
	var all trace.Exit
	seen, failed := 0, false
	for _, m := range manifests {
		if m.Exit == nil {
			continue
		}
		seen++
		all.StopSignal = cmp.Or(all.StopSignal, m.Exit.StopSignal)
		if !failed {
			all.Code, all.Signal = m.Exit.Code, m.Exit.Signal
			failed = all.Signal != nil || all.Code != nil && *all.Code != 0
		}
		all.WallNS, all.MaxRSSBytes = max(all.WallNS, m.Exit.WallNS), max(all.MaxRSSBytes, m.Exit.MaxRSSBytes)
		all.CPUNS += m.Exit.CPUNS
	}
	if seen == 0 || seen < len(manifests) && !failed && all.StopSignal == nil {
		return nil
	}
	return &all
}

// addAttempts lists them. A job that has several is as its latest, with the time and usage of them all.
func addAttempts(run *model.Run, manifests []trace.Manifest) {
	var all trace.Exit
	var recordedNS int64
	var latest model.Job
	for i, attempt := range trace.Attempts(manifests) {
		slices.SortFunc(attempt, byHost)
		latest = jobOf(attempt)
		run.Attempts = append(run.Attempts, model.Attempt{
			Number: i + 1, Command: latest.Command, Scheduled: latest.Scheduled, Complete: lo.EveryBy(attempt, isClosed),
			StartedAt: latest.StartedAt, RecordedNS: latest.RecordedNS, Exit: latest.Exit,
			Recorders: lo.Map(attempt, func(m trace.Manifest, _ int) string { return m.Recorder }),
		})

		recorded := ptr.Deref(latest.RecordedNS, 0)
		exit := cmp.Or(latest.Exit, &trace.Exit{WallNS: recorded})
		recordedNS += recorded
		all = trace.Exit{
			Code: exit.Code, Signal: exit.Signal, StopSignal: exit.StopSignal,
			WallNS: all.WallNS + exit.WallNS, CPUNS: all.CPUNS + exit.CPUNS, MaxRSSBytes: max(all.MaxRSSBytes, exit.MaxRSSBytes),
		}
	}
	if len(run.Attempts) < 2 {
		return
	}
	j := &run.Job
	j.Command, j.Scheduled, j.RecordedNS, j.Exit = latest.Command, latest.Scheduled, &recordedNS, nil
	if latest.Exit != nil {
		j.Exit = &all
	}
}

// overheadOf has the probe figures of the recorder whose probes cost the most,
// and the most that any recorder took for itself.
func overheadOf(manifests []trace.Manifest) model.Overhead {
	costs := lo.Map(manifests, func(m trace.Manifest, _ int) model.Overhead { return probeCost(m.Overhead) })
	worst := lo.MaxBy(costs, costsMore)
	for _, cost := range costs {
		worst.RecorderCPUNS = stats.Larger(worst.RecorderCPUNS, cost.RecorderCPUNS)
		worst.RecorderMaxRSSBytes = stats.Larger(worst.RecorderMaxRSSBytes, cost.RecorderMaxRSSBytes)
	}
	return worst
}

func probeCost(o trace.Overhead) model.Overhead {
	o.BudgetPct, o.UnsampledPct = stats.Finite(o.BudgetPct), stats.Finite(o.UnsampledPct)
	o.ProbePct, o.PeakProbePct = stats.Finite(o.ProbePct), stats.Finite(o.PeakProbePct)
	overran := o.BudgetPct != nil && o.UnsampledPct != nil && *o.UnsampledPct > *o.BudgetPct
	return model.Overhead{Overhead: o, UnsampledOverBudget: overran}
}

func costsMore(a, b model.Overhead) bool {
	if a.UnsampledOverBudget != b.UnsampledOverBudget {
		return a.UnsampledOverBudget
	}
	return a.ProbePct != nil && (b.ProbePct == nil || *a.ProbePct > *b.ProbePct)
}
