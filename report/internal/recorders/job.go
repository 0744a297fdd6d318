package recorders

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func job(manifests []trace.Manifest) model.Job {
	j := model.Job{Command: []string{}, Hosts: []string{}, Exit: exit(manifests)}
	var processes int64
	var updated time.Time
	for _, m := range manifests {
		if len(j.Command) == 0 {
			j.Command = append(j.Command, m.Command...)
		}
		j.Hosts = append(j.Hosts, m.Host)
		j.Scheduled, j.User = withWorstEnd(j.Scheduled, m.Job), cmp.Or(j.User, m.User)
		j.Attached, j.TotalSteps = j.Attached || m.Attached, stats.Larger(j.TotalSteps, m.TotalSteps)
		j.Imported = j.Imported || m.Imported
		processes += m.Processes
		if !m.StartedAt.IsZero() && (j.StartedAt == nil || m.StartedAt.Before(*j.StartedAt)) {
			j.StartedAt = new(m.StartedAt.UTC())
		}
		if m.UpdatedAt.After(updated) {
			updated = m.UpdatedAt
		}
	}
	j.Hosts = slices.Compact(j.Hosts)
	// Every job has a process, so zero means that nobody counted.
	if processes > 0 {
		j.Processes = &processes
	}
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

// exit is the first failure, with the usage of all parts whose end was seen.
// Success needs every recorder's word.
func exit(manifests []trace.Manifest) *trace.Exit {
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
