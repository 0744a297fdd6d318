package check

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// vet keeps a run from passing on figures that describe only a part of it, or no training at all.
func (o *outcome) vet(run compare.Run) {
	o.Simulated = o.Simulated || run.Simulated
	doubt := func(name, why string) {
		if why != "" {
			o.Checks = append(o.Checks, result{Name: name, Verdict: cannotTell, Detail: run.Path + " " + why + "."})
		}
	}
	gap := whyNotWhole(run.Report)
	doubt("the run is whole", gap)
	if gap == "" && run.Steps.Total+run.Steps.Eval.Total == 0 {
		doubt("the run has steps", "has none; `gpuprof report` says why")
	}
	doubt("the job succeeded", whyNoSuccess(run.Report))
	// A job that went on to end well may have waited quietly after training, or given its ranks unequal shares.
	for _, id := range []string{"hang", "truncated_rank"} {
		if hasSeenEnd(run.Report) && lastAttemptHas(run.Report, id) {
			o.Notes = append(o.Notes, fmt.Sprintf("%s has the finding %s.", run.Path, id))
		}
	}
	for _, a := range run.Attempts[:max(len(run.Attempts)-1, 0)] {
		if failure := a.Failure(); failure != "" {
			o.Notes = append(o.Notes, fmt.Sprintf("%s includes attempt %d: %s.", run.Path, a.Number, failure))
		}
	}
}

// hasSeenEnd says that the job's exit status or final state is known.
func hasSeenEnd(r *model.Report) bool {
	return r.Job.Exit != nil || r.Job.Scheduled != nil && r.Job.Scheduled.State != nil
}

func whyNotWhole(r *model.Report) string {
	switch {
	case len(r.Damaged) > 0:
		return "has a damaged file: " + r.Damaged[0]
	case !r.Complete && r.Job.Imported:
		return "was imported from a truncated trace"
	case !r.Complete:
		return "is still being recorded, or its recorder was killed"
	case r.Losses["rows_not_written"] > 0:
		return "lacks " + units.Counted(r.Losses["rows_not_written"], "row") + " that could not be written"
	// A recording that begins or ends in a running job breaks a step of each process, which does no harm.
	case r.Losses["broken_steps"] > max(2*int64(len(r.Ranks)), r.Steps.Total/100):
		return "lacks " + units.Counted(r.Losses["broken_steps"], "step") + " whose marks were lost"
	case lastAttemptHas(r, "missing_ranks"):
		return "lacks some ranks' steps, as its finding missing_ranks says"
	case lastAttemptHas(r, "truncated_rank") && !hasSeenEnd(r):
		return "lacks some ranks' steps, as its finding truncated_rank says"
	}
	return ""
}

// whyNoSuccess goes beyond the exit status, which a handler, a shell script or a scheduler may have made 0.
func whyNoSuccess(r *model.Report) string {
	job, scheduled := r.Job, ptr.Deref(r.Job.Scheduled, trace.Job{})
	// A report has one hang, which with several attempts may be another's.
	hasResumed := r.Hang != nil && r.Hang.Resumed && len(r.Attempts) < 2
	switch failure, dead := r.Failure(), deadTrainer(r); {
	case failure != "":
		return "is of a job that did not end well: " + failure
	case dead != nil && dead.Signal != nil:
		return fmt.Sprintf("is of a job whose process %d on %s was killed by %s", dead.PID, dead.Host, *dead.Signal)
	case dead != nil:
		return fmt.Sprintf("is of a job whose process %d on %s exited %d", dead.PID, dead.Host, ptr.Deref(dead.Code, 0))
	case lastAttemptHas(r, "out_of_memory"):
		return "is of a job that ran out of memory"
	case lastAttemptHas(r, "process_died"):
		return "is of a job in which a process died; `gpuprof report` says which"
	case lastAttemptHas(r, "hang") && !hasResumed && !hasSeenEnd(r):
		return "is of a job that hung"
	case job.Exit == nil && scheduled.ExitCode != nil && scheduled.State == nil:
		return "is of a job that Slurm may have stopped, since its final state was not recorded"
	// Whoever attaches chooses when to stop looking.
	case job.Exit == nil && r.Complete && !job.Attached && !job.Imported:
		return "is of a job whose end was not seen"
	case isOnlyFromFailedAttempts(r):
		return "has its steps only from attempts that did not end well"
	}
	return ""
}

// lastAttemptHas passes over earlier attempts, since a job that was requeued may still end well.
func lastAttemptHas(r *model.Report, id string) bool {
	return slices.ContainsFunc(r.Findings, func(f model.Finding) bool {
		return f.ID == id && (f.Attempt == nil || *f.Attempt >= len(r.Attempts))
	})
}

// deadTrainer is a process of the last attempt that trained, or was a rank, and ended badly.
// It leaves out a pool's workers, which a healthy job terminates.
func deadTrainer(r *model.Report) *model.Death {
	for _, d := range r.Deaths {
		if n := len(r.Attempts); n > 1 && r.Attempts[n-1].StartedAt != nil && d.Time.Before(*r.Attempts[n-1].StartedAt) {
			continue
		}
		hasTrained := slices.ContainsFunc(r.Ranks, func(p model.Rank) bool { return p.Host == d.Host && p.PID == d.PID })
		isRank := d.Role == trace.MainProcess && ptr.Deref(d.WorldSize, 0) > 1
		isInference := d.Role == trace.MainProcess && len(r.Ranks) == 0
		isTerminatedChild := d.Role != trace.MainProcess && ptr.Deref(d.Signal, "") == "SIGTERM"
		if hasTrained && !isTerminatedChild || isRank || isInference {
			return &d
		}
	}
	return nil
}

func isOnlyFromFailedAttempts(r *model.Report) bool {
	hasSteps := func(a model.Attempt) bool { return ptr.Deref(a.Steps, 0) > 0 }
	isSound := func(a model.Attempt) bool { return hasSteps(a) && a.Failure() == "" }
	return slices.ContainsFunc(r.Attempts, hasSteps) && !slices.ContainsFunc(r.Attempts, isSound)
}
