package sections

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const maxAttempts = 8

// attempts gives each of several a line, or else the latest.
func (l *section) attempts(r *model.Report) {
	if len(r.Attempts) < 2 {
		return
	}
	l.Sayf("The job had %d attempts, which are added up here. `gpuprof report --attempt N` shows one.", len(r.Attempts))
	hidden := max(len(r.Attempts)-maxAttempts, 0)
	l.More(hidden)
	for _, a := range r.Attempts[hidden:] {
		line := fmt.Sprintf("Attempt %d: ", a.Number)
		line += ending(model.Job{Exit: a.Exit, RecordedNS: a.RecordedNS, Scheduled: a.Scheduled, Attached: r.Job.Attached})
		if a.Steps != nil {
			line += "; " + units.Counted(*a.Steps, "step")
		}
		if a.Duration != nil {
			line += fmt.Sprintf(", p50 %s, p99 %s", duration(a.Duration.P50NS), duration(a.Duration.P99NS))
			if r.Steps.IsOnDevice() && ptr.Deref(a.Basis, "") != model.OnDevice {
				line += " on the host"
			}
		}
		if len(a.Command) > 0 && !slices.Equal(a.Command, r.Job.Command) {
			line += "; " + asTyped(a.Command)
		}
		l.Itemf("%s.", line).OneLine = true
	}
}

// stepsOfAttempts is nil unless there are several, whose steps are known.
func stepsOfAttempts(attempts []model.Attempt) *int64 {
	if len(attempts) < 2 {
		return nil
	}
	var sum int64
	for _, a := range attempts {
		if a.Steps == nil {
			return nil
		}
		sum += *a.Steps
	}
	return &sum
}
