//go:build cgo

package launch

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer"
)

// Plan is where to record, and with whom.
type Plan struct {
	Dir       string
	Placement tracer.Placement
	// Tasks, if it is not 0, is at least how many commands share the run and print one report between them.
	Tasks int
}

func random(length int) string { return strings.ToLower(rand.Text()[:length]) }

// Plan takes the values of -o and --run-id, which may be empty.
func (l Launch) Plan(output, runID string) Plan {
	plan := Plan{Placement: tracer.Placement{Launch: l.Launch, Recorder: random(6)}}
	name := strings.ReplaceAll(runID, "/", "_")
	if runID == "" {
		name = l.nameRun(&plan)
	}
	plan.Dir = cmp.Or(output, "gpuprof-"+name)
	switch {
	case output == "":
		plan.Placement.Fallbacks = append(numbered(plan.Dir)[1:], elsewhere(plan.Dir)...)
	case !l.IsByHand():
		// Every rank and attempt of a job must come to the same place.
		suffix := cmp.Or(plan.Placement.Job, name)
		plan.Placement.Fallbacks = beside(output, suffix)
	}
	return plan
}

// nameRun gathers the tasks of a Slurm step, or a launcher's ranks, in one run. A lone command gets a run of
// its own, unless it finds its job's in the directory. It gives the run's name in a default directory.
func (l Launch) nameRun(plan *Plan) string {
	p, s := &plan.Placement, l.scheduled
	inSlurm := s != nil && s.Scheduler == "slurm"
	p.Job = l.job
	if p.Job == "" && l.ranks != "" {
		p.Job = "ranks-" + l.ranks
	}
	slurmID := strings.TrimPrefix(l.job, "slurm-")
	switch {
	case inSlurm && s.Step != nil && s.Tasks != nil && *s.Tasks > 1:
		step := "." + unsafeInName.ReplaceAllString(*s.Step, "_")
		if s.Requeues != nil && *s.Requeues > 0 {
			step += fmt.Sprint("-requeue", *s.Requeues)
		}
		plan.Tasks, p.NewRunID = int(*s.Tasks), p.Job+step
		return slurmID + step
	case l.ranks != "" && l.job == "":
		// Not the number of ranks, since only some may run under gpuprof.
		plan.Tasks, p.NewRunID = 1, p.Job
		return p.Job
	case l.ranks != "":
		plan.Tasks, p.NewRunID = 1, p.Job+"."+l.ranks
		return slurmID + "-" + l.ranks
	case p.Job != "":
		p.NewRunID = p.Job + "." + random(8)
	default:
		p.NewRunID = random(12)
	}
	if inSlurm {
		return slurmID + "-" + random(4)
	}
	return time.Now().Format("20060102-150405") + "-" + random(4)
}

// beside lists the places for a run whose own directory cannot be used.
func beside(output, suffix string) (dirs []string) {
	output = filepath.Clean(output)
	if last := filepath.Base(output); last != "." && last != ".." && last != "/" {
		dirs = numbered(output + "-" + suffix)
	}
	name := "gpuprof-" + suffix
	return append(append(dirs, name), elsewhere(name)...)
}

// numbered allows for runs inside runs, which would all choose the same name.
func numbered(dir string) []string { return []string{dir, dir + "-2", dir + "-3"} }

// elsewhere lists the places outside the working directory, the more lasting first.
func elsewhere(name string) (dirs []string) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		dirs = append(dirs, filepath.Join(state, "gpuprof", name))
	} else if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		dirs = append(dirs, filepath.Join(home, ".local", "state", "gpuprof", name))
	}
	// Another user could lie in wait at a name that can be foreseen.
	name += "-" + random(8)
	return append(dirs, filepath.Join(os.TempDir(), name), filepath.Join("/tmp", name))
}

// Sidecar is the plan for a recorder beside a Nomad allocation's tasks, which would fail with it.
func Sidecar(output, runID, allocation string) Plan {
	plan := Launch{job: allocation}.Plan(output, runID)
	plan.Placement.NewRunID = allocation
	return plan
}
