//go:build cgo

// Package launch tells how gpuprof came to be run, and so where it should record: by a person at a
// shell, who can be told to choose another directory, or by a program that would give up on the job.
package launch

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// Launch is how gpuprof was run. Its zero value is by hand.
type Launch struct {
	trace.Launch
	// scheduled is nil outside Slurm and Nomad.
	scheduled *trace.Job
	// job is the same for every command of a scheduler's job, and ranks for all that one launcher started.
	// Either may be empty.
	job, ranks string
}

// environment is a list of NAME=value.
type environment []string

func (e environment) get(name string) string { return job.Getenv(e, name) }

// ancestor is a process above this one.
type ancestor struct {
	// id tells it from every other process of any node.
	id        string
	env       environment
	isGpuprof bool
}

// Current looks at this process.
func Current() Launch { return describe(os.Environ(), ancestors()) }

// IsByHand is false under a scheduler or a launcher of ranks, where a refusal would cost a job its place in the queue.
func (l Launch) IsByHand() bool { return l.job == "" && l.ranks == "" && l.Depth == 0 }

// describe takes the ancestors from the parent up.
func describe(env environment, above []ancestor) Launch {
	l := Launch{scheduled: job.Identify(env), job: jobName(env), ranks: ranksName(env, above)}
	// A batch script has a rank too, as the only one.
	if place := job.PlaceOf(env); place.WorldSize != nil && *place.WorldSize > 1 {
		l.Rank, l.WorldSize, l.Restart = place.Rank, place.WorldSize, place.Restart
	}
	for _, a := range above {
		if a.isGpuprof {
			l.Depth++
		}
	}
	// An enclosing gpuprof may be another build, or outside this one's container.
	if l.Depth == 0 && env.get("GPUPROF_MARKS") != "" {
		l.Depth = 1
	}
	return l
}

// schedulers each set id for their jobs, and the others where that is not enough to tell them apart.
var schedulers = []struct {
	name, id string
	others   []string
}{
	{"slurm", "SLURM_JOB_ID", nil},
	{"nomad", "NOMAD_ALLOC_ID", nil},
	{"pbs", "PBS_JOBID", nil},
	{"lsf", "LSB_JOBID", []string{"LSB_JOBINDEX"}},
	{"sge", "SGE_TASK_ID", []string{"JOB_ID"}},
	{"flux", "FLUX_JOB_ID", nil},
}

var unsafeInName = regexp.MustCompile(`[^\w-]`)

func jobName(env environment) string {
	const maxLength = 80
	name := ""
	for _, s := range schedulers {
		if name == "" && env.get(s.id) != "" {
			name = s.name + "-" + env.get(s.id)
			for _, other := range s.others {
				name += "-" + env.get(other)
			}
		}
	}
	// A notebook's terminal is in a pod too, but further from the container's first process.
	if name == "" && env.get("KUBERNETES_SERVICE_HOST") != "" && (os.Getpid() == 1 || os.Getppid() == 1) {
		name = "pod-" + env.get("HOSTNAME")
	}
	return unsafeInName.ReplaceAllString(name[:min(len(name), maxLength)], "_")
}

// launchers each give their processes a rank, the number of ranks, and the number on their node.
var launchers = []struct{ rank, size, localSize string }{
	{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
	{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
}

func ranksName(env environment, above []ancestor) string {
	for _, l := range launchers {
		if env.get(l.rank) == "" || env.get(l.size) == "" {
			continue
		}
		// "none" is torchrun's default.
		name := cmp.Or(strings.TrimPrefix(env.get("TORCHELASTIC_RUN_ID"), "none"), env.get("PMIX_NAMESPACE"))
		if name == "" && env.get(l.size) != env.get(l.localSize) && env.get("MASTER_ADDR") != "" {
			name = env.get("MASTER_ADDR") + ":" + env.get("MASTER_PORT")
		}
		// Otherwise go by the launcher's own process, which is the nearest without this rank.
		isLauncher := func(a ancestor) bool {
			return a.env.get(l.rank) != env.get(l.rank) || a.env.get("LOCAL_RANK") != env.get("LOCAL_RANK")
		}
		if at := slices.IndexFunc(above, isLauncher); name == "" && at >= 0 {
			name = above[at].id
		}
		return fmt.Sprintf("%.4x", sha256.Sum256([]byte(name)))
	}
	return ""
}

func ancestors() (above []ancestor) {
	const maxDepth = 64
	self, _ := os.Stat("/proc/self/exe")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	for pid := os.Getppid(); pid > 0 && len(above) < maxDepth; {
		process, err := procfs.NewProc(pid)
		if err != nil {
			break
		}
		stat, _ := process.Stat()
		env, _ := process.Environ()
		program, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
		above = append(above, ancestor{
			id: fmt.Sprint(string(boot), pid, stat.Starttime), env: env, isGpuprof: err == nil && os.SameFile(self, program),
		})
		pid = stat.PPID
	}
	return above
}
