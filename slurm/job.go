package slurm

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
)

// Job is what a hook is told of a job.
type Job struct {
	ID, UID, GID string
	getenv       func(string) string
}

var (
	number   = regexp.MustCompile(`^\d{1,10}$`)
	safeName = regexp.MustCompile(`^[\w][\w.-]*$`)
)

// JobOf reads a hook's environment.
func JobOf(getenv func(string) string) (Job, error) {
	j := Job{getenv("SLURM_JOB_ID"), getenv("SLURM_JOB_UID"), getenv("SLURM_JOB_GID"), getenv}
	if !number.MatchString(j.ID) || !number.MatchString(j.UID) || !number.MatchString(j.GID) {
		return j, errors.New("SLURM_JOB_ID, SLURM_JOB_UID or SLURM_JOB_GID is not a number; run this as Slurm's Prolog or Epilog")
	}
	return j, nil
}

// run is the id under which the components of a heterogeneous job gather, where Slurm tells hooks of it.
func (j Job) run() string { return cmp.Or(number.FindString(j.getenv("SLURM_HET_JOB_ID")), j.ID) }

// RunID is the same on every node, and after a requeue.
func (j Job) RunID() string { return "slurm-" + j.run() }

// Attempt is the same on every node, and differs after a requeue. It is for the prolog's variables.
func (j Job) Attempt() string {
	parts := []string{j.ID, j.getenv("SLURM_JOB_RESTART_COUNT"), j.getenv("SLURM_JOB_START_TIME")}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return !number.MatchString(part) }), "-")
}

// Nodes is how many recorders to expect at least, or 0 if Slurm does not say.
func (j Job) Nodes() int {
	n, _ := strconv.Atoi(j.getenv("SLURM_JOB_NUM_NODES"))
	return n
}

// GPUs is a value for --gpus. A hook is given the node's numbers for the cards, where the job's own start at 0.
func (j Job) GPUs() string {
	return cmp.Or(strings.TrimPrefix(j.getenv("CUDA_VISIBLE_DEVICES"), "NoDevFiles"), j.getenv("SLURM_JOB_GPUS"), "none")
}

// Name tells the job from others on any of a machine's nodes.
func (j Job) Name() string { return j.node() + "-" + j.ID }

func (j Job) node() string { return safeName.FindString(j.getenv("SLURMD_NODENAME")) }

// Cgroups has patterns for where Slurm may put the job's processes, under either version. None exists yet in a prolog.
func (j Job) Cgroups() (dirs []string) {
	names := lo.Compact([]string{"job_" + j.ID, safeName.FindString(j.getenv("SLURM_JOB_SLUID"))})
	for _, top := range []string{"slurm", "slurm_" + j.node()} {
		dirs = append(dirs, "/sys/fs/cgroup/freezer/"+top+"/uid_"+j.UID+"/job_"+j.ID)
	}
	// CgroupSlice may name any slice, and systemd nests one with a dash in its name.
	for _, slice := range []string{"*.slice", "*.slice/*.slice", "*.slice/*.slice/*.slice"} {
		for _, scope := range []string{"slurmstepd.scope", j.node() + "_slurmstepd.scope"} {
			for _, name := range names {
				dirs = append(dirs, "/sys/fs/cgroup/"+slice+"/"+scope+"/"+name)
			}
		}
	}
	return dirs
}

// Dir is the run directory of a job.
func (c Config) Dir(j Job) string {
	return filepath.Clean(
		fill(c.Output, cmp.Or(j.getenv("SLURM_JOB_WORK_DIR"), "/"), j.run(), cmp.Or(j.getenv("SLURM_JOB_USER"), j.UID), j.UID))
}

// Opting out takes any punctuation around it. Opting in does not, since a comment may have a path in it.
var (
	optOut = regexp.MustCompile(`(?i)\bnogpuprof\b`)
	optIn  = regexp.MustCompile(`(?i)(^|[\s,;])gpuprof($|[\s,;])`)
)

// Wants says whether to record a job.
func (c Config) Wants(j Job) bool {
	if _, err := os.Lstat(filepath.Join(filepath.Dir(c.path), "disabled")); err == nil {
		return false
	}
	comment := j.getenv("SLURM_JOB_COMMENT")
	if optOut.MatchString(comment) || !c.wantsPartition(j.getenv("SLURM_JOB_PARTITION")) {
		return false
	}
	return optIn.MatchString(comment) || !c.OptIn && (!c.GPUJobsOnly || j.GPUs() != "none")
}
