package text

import (
	"fmt"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxDamaged = 3

// jobSection says what ran, how it ended, and how far the rest can be trusted.
func jobSection(r *figures.Report) (l lines) {
	l.line("gpuprof: " + Title(r))
	if r.Simulated {
		l.sayf("SIMULATED run: no figure below was measured.")
	}
	if s := r.Job.Scheduled; s != nil {
		l.line(scheduled(s))
	}
	l.unclosed(r.Recorders)
	if len(r.Damaged) > 0 {
		l.sayf("This report is incomplete: %s could not be read in full.", units.Counted(len(r.Damaged), "damaged file"))
		for _, problem := range r.Damaged[:min(len(r.Damaged), maxDamaged)] {
			l.sayf(indent+"%s", problem)
		}
		l.more(len(r.Damaged) - maxDamaged)
	}
	l.sayf("%s.", strings.Join(append([]string{ending(r.Job)}, usage(r.Job)...), "; "))
	l.attempts(r)
	l.sayAll(timeSpent(r.Time))
	return l
}

func scheduled(j *trace.Job) string {
	line := map[string]string{"slurm": "Slurm", "nomad": "Nomad"}[j.Scheduler] + " job " + j.ID
	for _, part := range []struct {
		label string
		value *string
	}{{"named", j.Name}, {"step", j.Step}, {"allocation", j.Allocation}} {
		if part.value != nil && *part.value != j.ID {
			line += ", " + part.label + " " + *part.value
		}
	}
	return line + "."
}

// more ends a list that left n items out.
func (l *lines) more(n int) {
	if n > 0 {
		l.line(fmt.Sprintf(indent+"and %s more, in --format json", count(int64(n))))
	}
}

func (l *lines) unclosed(recorders []figures.Recorder) {
	var hosts []string
	for _, recorder := range recorders {
		if !recorder.Closed {
			hosts = append(hosts, recorder.Host)
		}
	}
	switch {
	case len(hosts) < len(recorders) && len(hosts) > 0:
		l.sayf("This run is incomplete: %d of %d recorders still running or killed, the first on %s.", len(hosts), len(recorders), hosts[0])
	case len(hosts) == len(recorders):
		l.sayf("This run is incomplete: its recorder is still running, was killed, or could not write its files.")
	}
}

// Title is the command as it would be typed.
func Title(r *figures.Report) string {
	if len(r.Job.Command) == 0 {
		return "run " + units.Or(r.RunID, printable)
	}
	return asTyped(r.Job.Command)
}

func asTyped(command []string) string {
	var words []string
	for _, word := range command {
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$&|;<>()*?`") {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words = append(words, word)
	}
	return printable(strings.Join(words, " "))
}

func ending(job figures.Job) string {
	switch exit := job.Exit; {
	case exit == nil && job.RecordedNS == nil:
		return "The job's end was not seen"
	case exit == nil && job.Scheduled != nil && job.Attached:
		return "Recorded for " + duration(*job.RecordedNS)
	case exit == nil && job.Attached:
		return "Attached to the running job for " + duration(*job.RecordedNS)
	case exit == nil:
		return "The job's end was not seen; recorded for " + duration(*job.RecordedNS)
	case exit.Signal != nil:
		return fmt.Sprintf("Killed by %s after %s", *exit.Signal, duration(exit.WallNS))
	case exit.Code != nil:
		return fmt.Sprintf("Exited %d after %s", *exit.Code, duration(exit.WallNS))
	default:
		return "Ended after " + duration(exit.WallNS)
	}
}

func usage(job figures.Job) (parts []string) {
	if job.Exit != nil {
		parts = append(parts, fmt.Sprintf("CPU time %s, peak RSS %s", duration(job.Exit.CPUNS), size(job.Exit.MaxRSSBytes)))
	}
	if len(job.Hosts) == 0 {
		return parts
	}
	where := "on " + units.Counted(len(job.Hosts), "host")
	if len(job.Hosts) == 1 {
		where = "on " + job.Hosts[0]
	}
	if job.Processes != nil {
		where = units.Counted(*job.Processes, "process") + " " + where
	}
	return append(parts, where)
}
