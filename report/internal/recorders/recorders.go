// Package recorders makes one account of a run from its recorders' manifests.
package recorders

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary holds the latest manifest of each recorder. Its zero value is empty.
type Summary struct {
	// manifests are sorted by host and recorder.
	manifests []trace.Manifest
}

// Add takes a manifest in place of any earlier one from its recorder.
func (s *Summary) Add(m trace.Manifest) {
	// A live recorder goes on changing these.
	m.Sources, m.Losses = maps.Clone(m.Sources), maps.Clone(m.Losses)
	m.Unmeasured, m.DeviceMemory = slices.Clone(m.Unmeasured), slices.Clone(m.DeviceMemory)
	i, found := slices.BinarySearchFunc(s.manifests, m, byHost)
	if found {
		s.manifests[i] = m
	} else {
		s.manifests = slices.Insert(s.manifests, i, m)
	}
}

func byHost(a, b trace.Manifest) int {
	return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Recorder, b.Recorder))
}

func sorted(manifests []trace.Manifest) []trace.Manifest {
	return slices.SortedFunc(slices.Values(manifests), byHost)
}

// Manifests gives them all, for reading only.
func (s *Summary) Manifests() []trace.Manifest { return s.manifests }

// Figures combines the manifests.
func (s *Summary) Figures() model.Run {
	run := model.Run{
		Complete: len(s.manifests) > 0, Job: job(s.manifests), Sources: sources(s.manifests), Overhead: overhead(s.manifests),
		Recorders: []model.Recorder{}, DeviceMemory: []model.DeviceMemory{},
		Unmeasured: []trace.Unmeasured{}, Losses: map[string]int64{}, Context: map[string]string{},
	}
	listed := map[trace.Unmeasured]bool{}
	for _, m := range s.manifests {
		run.RunID = new(m.RunID)
		run.Complete = run.Complete && m.Closed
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
		for _, u := range m.Unmeasured {
			if !listed[u] {
				listed[u] = true
				run.Unmeasured = append(run.Unmeasured, u)
			}
		}
		for cause, n := range m.Losses {
			if n != 0 {
				run.Losses[cause] += n
			}
		}
	}
	slices.SortStableFunc(run.Deaths, func(a, b model.Death) int { return a.Time.Compare(b.Time) })
	addAttempts(&run, s.manifests)
	return run
}

// sources lists the alternatives where recorders measured in different ways.
func sources(manifests []trace.Manifest) map[string]string {
	ways := map[string][]string{}
	for _, m := range manifests {
		for what, how := range m.Sources {
			if !slices.Contains(ways[what], how) {
				ways[what] = append(ways[what], how)
			}
		}
	}
	joined := map[string]string{}
	for what, hows := range ways {
		joined[what] = strings.Join(hows, " or ")
	}
	return joined
}
