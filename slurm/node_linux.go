package slurm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/wrap/job"
)

// slurmdVariable gives the starter, which outlives its parents, the pid that the prolog found.
const slurmdVariable = "GPUPROF_SLURMD_PID"

// Slurmd is the pid of the node's daemon, or 0 for a hook that was run by hand.
// Its process tells what no hook's variable does.
type Slurmd int

// findSlurmd looks among this process's ancestors.
func findSlurmd() Slurmd {
	for pid := os.Getppid(); pid > 0; {
		stat := statOf(pid)
		if stat.Comm == "slurmd" {
			return Slurmd(pid)
		}
		pid = stat.PPID
	}
	return 0
}

// Slurmd is for the starter.
func (j Job) Slurmd() Slurmd {
	pid, _ := strconv.Atoi(j.getenv(slurmdVariable))
	return Slurmd(pid)
}

var gpuPlugin = regexp.MustCompile(`/gpu_(\w+)\.so\b`)

// GPUPlugin names the one that found the node's cards, such as "nvml", or is empty if that cannot be told.
// Under AutoDetect=full, nothing else says which it was.
func (s Slurmd) GPUPlugin() string {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", s))
	loaded := slices.Compact(gpuPlugin.FindAllString(string(maps), -1))
	if len(loaded) != 1 {
		return ""
	}
	return gpuPlugin.FindStringSubmatch(loaded[0])[1]
}

// Path lists where to look for Slurm's commands and enroot, since a hook has no PATH.
func (s Slurmd) Path() (dirs []string) {
	if process, err := procfs.NewProc(int(s)); err == nil {
		if program, _ := process.Executable(); program != "" {
			dirs = append(dirs, filepath.Join(filepath.Dir(program), "../bin"))
		}
		variables, _ := process.Environ()
		dirs = append(dirs, filepath.SplitList(job.Getenv(variables, "PATH"))...)
	}
	return append(dirs, "/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
}

// Cautions lists the settings that are sound, but that this machine or its slurm.conf keeps from working as written.
func (c Config) Cautions(conf Conf) (cautions []string) {
	for _, setting := range [][2]string{{"hook_dir", c.HookDir}, {"store", c.Store}, {"textfile_dir", c.TextfileDir}} {
		var mount unix.Statfs_t
		switch name, dir, err := setting[0], setting[1], unix.Statfs(setting[1]+"/", &mount); {
		case dir == "":
		case err != nil:
			cautions = append(cautions, fmt.Sprintf("cannot use %s %s here: %v; make it on each node", name, dir, err))
		case name == "hook_dir" && mount.Flags&unix.ST_NOEXEC != 0:
			cautions = append(cautions, fmt.Sprintf(
				"hook_dir %s is mounted noexec here, so the hook goes to /tmp, /var/tmp or /dev/shm, if one is not; "+
					"name a directory that programs may run from", dir))
		}
	}
	// The hooks look for the default beside slurmd.
	if _, err := exec.LookPath(c.Squeue); err != nil && c.Squeue != "" && c.Squeue != "squeue" {
		cautions = append(cautions,
			fmt.Sprintf("cannot run squeue %q here, so no job gets its final state; give the program's path alone", c.Squeue))
	}
	if c.Capture == "auto" && conf.IsWhole && conf.Value("taskprolog") == "" {
		cautions = append(cautions,
			confPath()+" has no TaskProlog, so no job can be captured; add it as docs/slurm.md shows")
	}
	return cautions
}
