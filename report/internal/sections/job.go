package sections

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxDamaged = 3

// jobSection gives the answer, and says how far the rest can be trusted.
func jobSection(l *section, r *model.Report) {
	l.Headf("gpuprof: %s", l.title(r)).OneLine = true
	if r.Simulated {
		l.Sayf("SIMULATED run: no figure below was measured.").Alarm = true
	}
	if r.Part != nil {
		l.Sayf("This report is only on %s.", *r.Part).Alarm = true
	}
	if r.Bottleneck.Summary != "" {
		l.Sayf("Bottleneck: %s", r.Bottleneck.Summary).OneLine = true
	}
	l.say(hostClock(r))
	l.unclosed(r.Recorders)
	if len(r.Damaged) > 0 {
		l.Sayf("This report is incomplete: %s could not be read in full.", units.Counted(len(r.Damaged), "damaged file")).Alarm = true
		for _, problem := range r.Damaged[:min(len(r.Damaged), maxDamaged)] {
			l.Itemf("%s", problem)
		}
		l.More(len(r.Damaged) - maxDamaged)
	}
	if r.Job.Imported {
		l.imported(r)
	} else if comesFirst(r) {
		l.howItRan(r)
	} else {
		l.RunsOn = true
	}
}

// comesFirst says that how the job ran cannot wait until after the ledger: it did not end well, or there is none.
func comesFirst(r *model.Report) bool {
	exit := r.Job.Exit
	return exit == nil || ptr.Deref(exit.Code, -1) != 0 || exit.StopSignal != nil || findings.Table(r) == nil
}

func runSection(l *section, r *model.Report) {
	if !r.Job.Imported && !comesFirst(r) {
		l.howItRan(r)
		l.RunsOn = true
	}
}

func (l *section) howItRan(r *model.Report) {
	if s := r.Job.Scheduled; s != nil {
		l.Sayf("%s", scheduled(s)).OneLine = true
	}
	ended := l.Sayf("%s.", strings.Join(append([]string{ending(r.Job)}, usage(r.Job)...), "; "))
	ended.Unfinished = r.Job.Exit == nil && (r.Job.RecordedNS == nil || !r.Job.Attached)
	l.attempts(r)
	l.say(r.OutOfMemory.Note())
	l.say(timeSpent(r.Time))
}

// hostClock warns that a GPU job's times are not the GPU's.
func hostClock(r *model.Report) string {
	isTimed := r.Steps.Duration != nil || r.Steps.Eval.Duration != nil
	isOnDevice := r.Steps.IsOnDevice() || r.Steps.Duration == nil && r.Steps.Eval.DeviceDuration != nil
	if !isTimed || isOnDevice || r.Job.Imported || !r.UsesGPU() {
		return ""
	}
	return "Times are on the host's clock, not the GPU's" + map[string]string{
		trace.DeviceTimingOff:    ", since --device-timing is off",
		trace.DeviceTimingNoHook: ", which needs the Python hook that `gpuprof run` adds",
	}[r.Sources[trace.DeviceTiming]] + "."
}

func (l *section) imported(r *model.Report) {
	if r.IsTruncated() {
		l.Sayf("A trace is truncated, so these figures are only of what it has.").Alarm = true
	}
	whose := units.Counted(ptr.Deref(r.Job.Processes, 0), "process")
	if size := r.WorldSize(); size > len(r.Ranks) {
		whose = fmt.Sprintf("%d of %d ranks", len(r.Ranks), size)
	}
	l.Sayf("Imported from torch.profiler, which slows the host: %s, %s.", whose, units.Or(r.Job.RecordedNS, duration))
}

func scheduled(j *trace.Job) string {
	line := map[string]string{"slurm": "Slurm", "nomad": "Nomad"}[j.Scheduler] + " job " + j.ID
	part := func(label string, value *string) string {
		return units.Labelled(label, lo.Ternary(ptr.Equal(value, &j.ID), nil, value))
	}
	return line + part("named", j.Name) + part("step", j.Step) + part("allocation", j.Allocation) + "."
}

func (l *section) unclosed(recorders []model.Recorder) {
	open := lo.Reject(recorders, func(r model.Recorder, _ int) bool { return r.Closed })
	why := "its recorder is still running, was killed, or could not write its files"
	if len(open) < len(recorders) {
		if len(open) == 0 {
			return
		}
		why = fmt.Sprintf("%d of %d recorders still running or killed, the first on %s",
			len(open), len(recorders), open[0].Host)
	}
	l.Add(document.Block{Text: "This run is incomplete: " + why + ".", Alarm: true, Unfinished: true})
}

func ending(job model.Job) string {
	switch exit := job.Exit; {
	case exit == nil && job.RecordedNS == nil:
		return "The job's end was not seen"
	case exit == nil && job.Scheduled != nil && cmp.Or(job.Scheduled.ExitCode, job.Scheduled.State) != nil:
		return slurmEnding(job.Scheduled) + " after " + duration(*job.RecordedNS)
	case exit == nil && job.Scheduled != nil && job.Attached:
		return "Recorded for " + duration(*job.RecordedNS)
	case exit == nil && job.Attached:
		return "Attached to the running job for " + duration(*job.RecordedNS)
	case exit == nil:
		return "The job's end was not seen; recorded for " + duration(*job.RecordedNS)
	case exit.Signal != nil:
		return fmt.Sprintf("Killed by %s after %s", *exit.Signal, duration(exit.WallNS))
	case exit.Code != nil && exit.StopSignal != nil:
		return fmt.Sprintf("Stopped by %s, and exited %d after %s", *exit.StopSignal, *exit.Code, duration(exit.WallNS))
	case exit.Code != nil:
		return fmt.Sprintf("Exited %d after %s", *exit.Code, duration(exit.WallNS))
	default:
		return "Ended after " + duration(exit.WallNS)
	}
}

func slurmEnding(job *trace.Job) string {
	switch failure := (model.Attempt{Scheduled: job}).Failure(); {
	case failure != "":
		return strings.ToUpper(failure[:1]) + failure[1:]
	case job.State != nil:
		return "Exited 0"
	}
	return "Exited 0, or was stopped by Slurm,"
}

func usage(job model.Job) (parts []string) {
	if job.Exit != nil {
		parts = append(parts, fmt.Sprintf("CPU time %s, largest process %s", duration(job.Exit.CPUNS), size(job.Exit.MaxRSSBytes)))
	}
	if len(job.Hosts) == 0 {
		return parts
	}
	where := "on " + lo.Ternary(len(job.Hosts) == 1, job.Hosts[0], units.Counted(len(job.Hosts), "host"))
	if job.Processes != nil {
		where = units.Counted(*job.Processes, "process") + " " + where
	}
	return append(parts, where)
}

// WallNS is the length of the job that its header gives, or nil.
func WallNS(job model.Job) *int64 {
	if job.Exit != nil && !job.Imported {
		return &job.Exit.WallNS
	}
	return job.RecordedNS
}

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
		job := model.Job{Exit: a.Exit, RecordedNS: a.RecordedNS, Scheduled: a.Scheduled, Attached: r.Job.Attached}
		line := fmt.Sprintf("Attempt %d: %s", a.Number, ending(job))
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
	if len(attempts) < 2 || slices.ContainsFunc(attempts, func(a model.Attempt) bool { return a.Steps == nil }) {
		return nil
	}
	return stats.SumOf(attempts, func(a model.Attempt) *int64 { return a.Steps })
}
