package text

import (
	"fmt"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const maxAttempts = 8

// attempts gives each of several a line, or else the latest.
func (l *lines) attempts(r *figures.Report) {
	if len(r.Attempts) < 2 {
		return
	}
	l.sayf("The job had %d attempts, which are added up here. `gpuprof report --attempt N` shows one.", len(r.Attempts))
	hidden := max(len(r.Attempts)-maxAttempts, 0)
	l.more(hidden)
	for _, a := range r.Attempts[hidden:] {
		line := fmt.Sprintf(indent+"Attempt %d: ", a.Number)
		line += ending(figures.Job{Exit: a.Exit, RecordedNS: a.RecordedNS, Scheduled: a.Scheduled, Attached: r.Job.Attached})
		if a.Steps != nil {
			line += "; " + units.Counted(*a.Steps, "step")
		}
		if a.Duration != nil {
			line += fmt.Sprintf(", p50 %s, p99 %s", duration(a.Duration.P50NS), duration(a.Duration.P99NS))
		}
		if len(a.Command) > 0 && !slices.Equal(a.Command, r.Job.Command) {
			line += "; " + asTyped(a.Command)
		}
		l.line(line + ".")
	}
}

// stepsOfAttempts is nil unless there are several, whose steps are known.
func stepsOfAttempts(attempts []figures.Attempt) *int64 {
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
