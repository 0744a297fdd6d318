package slurm

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// slurmdVariable gives the starter, which outlives its parents, the pid that the prolog found.
const slurmdVariable = "GPUPROF_SLURMD_PID"

// Slurmd is the pid of the node's daemon, or 0 for a hook that was run by hand.
// Its process tells what no hook's variable does.
type Slurmd int

// findSlurmd looks among this process's ancestors.
func findSlurmd() Slurmd {
	for pid := os.Getppid(); pid > 0; {
		process, err := procfs.NewProc(pid)
		if err != nil {
			break
		}
		stat, err := process.Stat()
		if err == nil && stat.Comm == "slurmd" {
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
	var names []string
	for _, match := range gpuPlugin.FindAllSubmatch(maps, -1) {
		names = append(names, string(match[1]))
	}
	if names = slices.Compact(names); len(names) != 1 {
		return ""
	}
	return names[0]
}

// Path lists where to look for Slurm's commands and enroot, since a hook has no PATH.
func (s Slurmd) Path() (dirs []string) {
	if process, err := procfs.NewProc(int(s)); err == nil {
		if program, _ := process.Executable(); program != "" {
			dirs = append(dirs, filepath.Join(filepath.Dir(program), "../bin"))
		}
		variables, _ := process.Environ()
		for _, variable := range variables {
			if path, isPath := strings.CutPrefix(variable, "PATH="); isPath {
				dirs = append(dirs, filepath.SplitList(path)...)
			}
		}
	}
	return append(dirs, "/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
}
