//go:build linux && cgo

package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// A recorder and its helpers have some tens of threads.
	maxThreads = 1024
)

// leaveSlurmd moves this process, and so the recorder that it will start, into a cgroup of their own. In slurmd's they
// would count against its memory, and on cgroup version 2 keep systemd from starting it again.
// The job's user cannot attach to them, and so cannot use this cgroup to run anything outside the job's limits.
func leaveSlurmd(name string, maxBytes int64) (problems error) {
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	groups, err := self.Cgroups()
	if err != nil {
		return err
	}
	for _, group := range groups {
		if mount := mountOf(group); mount != "" {
			problems = errors.Join(problems, enter(filepath.Join(mount, besideSlurmd(group.Path), "gpuprof"), name, maxBytes))
		}
	}
	return problems
}

// mountOf is empty for a hierarchy of version 1 that neither limits a recorder nor tells systemd whose it is.
func mountOf(group procfs.Cgroup) string {
	var names []string
	switch {
	case group.HierarchyID == 0:
		names = []string{"", "unified"}
	case slices.Contains([]string{"memory", "pids", "name=systemd"}, strings.Join(group.Controllers, ",")):
		names = []string{strings.TrimPrefix(group.Controllers[0], "name=")}
	}
	for _, name := range names {
		if _, err := os.Stat(filepath.Join(cgroupRoot, name, group.Path, "cgroup.procs")); err == nil {
			return filepath.Join(cgroupRoot, name)
		}
	}
	return ""
}

// besideSlurmd goes no higher than it must, so that the limits of a container around slurmd still hold.
func besideSlurmd(path string) string {
	return strings.Join(lo.TakeWhile(strings.Split(path, "/"), func(part string) bool {
		isSlurms := strings.Contains(part, "slurm") && !strings.HasSuffix(part, ".slice")
		return !isSlurms && !strings.HasSuffix(part, ".service")
	}), "/")
}

func enter(parent, name string, maxBytes int64) (err error) {
	write := func(dir, file string, value any) error {
		return os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, value), 0o644)
	}
	// No process can remove the cgroup that it is in, so each job removes those of the last. The kernel refuses one that is in use.
	earlier, _ := os.ReadDir(parent)
	for _, entry := range earlier {
		_ = syscall.Rmdir(filepath.Join(parent, entry.Name()))
	}
	// Another job's prolog may take this one for such a leftover.
	const tries = 5
	dir := filepath.Join(parent, name)
	for range tries {
		if err = os.MkdirAll(dir, 0o755); err == nil {
			err = write(dir, "cgroup.procs", os.Getpid())
		}
		if !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ENODEV) {
			break
		}
	}
	// Each limit holds only where the node has its controller. The recorder also watches its own memory.
	_ = write(parent, "cgroup.subtree_control", "+memory")
	_ = write(parent, "cgroup.subtree_control", "+pids")
	for file, limit := range map[string]int64{"memory.max": maxBytes, "memory.limit_in_bytes": maxBytes, "pids.max": maxThreads} {
		_ = write(dir, file, limit)
	}
	return err
}
