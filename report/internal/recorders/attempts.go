package recorders

import (
	"cmp"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// addAttempts lists them. A job that has several is as its latest, with the time and usage of them all.
func addAttempts(run *model.Run, manifests []trace.Manifest) {
	var all trace.Exit
	var recordedNS int64
	var latest model.Job
	for i, attempt := range trace.Attempts(manifests) {
		latest = job(sorted(attempt))
		next := model.Attempt{
			Number: i + 1, Command: latest.Command, Scheduled: latest.Scheduled, Complete: true,
			StartedAt: latest.StartedAt, RecordedNS: latest.RecordedNS, Exit: latest.Exit,
		}
		for _, m := range sorted(attempt) {
			next.Recorders, next.Complete = append(next.Recorders, m.Recorder), next.Complete && m.Closed
		}
		run.Attempts = append(run.Attempts, next)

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
