package tree

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"
)

const (
	attachedPollEvery = int64(400 * time.Millisecond)
	// A scheduler starts a job and its recorder together, and the job may win the race. Were it taken
	// for one that is under way, its first step would be dropped, as perhaps only the end of a step.
	awaitedHeadStart = 10 * time.Second
)

// Attach starts following a running process and its descendants or, if cgroup is
// not empty, the processes in that directory and below. It polls, since a perf event
// is not inherited by threads that exist already. first is a process of the job.
func Attach(pid int32, cgroup string) (f *Follower, first int32, err error) {
	f = &Follower{root: pid, members: map[int32]*threads{}, pollEvery: attachedPollEvery, joining: true}
	if cgroup == "" {
		return f, pid, CheckTarget(pid)
	}
	if cgroup, err = findCgroup(cgroup); err != nil {
		return nil, 0, err
	}
	f.root, f.cgroups = 0, func() []string { return []string{cgroup} }
	if first = lo.Min(lo.Keys(f.candidates())); first == 0 {
		return nil, 0, fmt.Errorf(
			"%s holds no process that this user may record; start the job first, and attach as its user or as root",
			cgroup)
	}
	return f, first, nil
}

// Await follows the processes in and below whichever cgroups match one of the patterns and not except, now or later.
// It also follows those that match one of among, if their processes have a variable, as NAME=VALUE.
func Await(patterns []string, except string, among []string, variable string) *Follower {
	// A container's first process has its environment only once it has run its program.
	const tries = 50
	isOurs, misses := map[string]bool{}, map[string]int{}
	f := &Follower{members: map[int32]*threads{}, pollEvery: attachedPollEvery, joining: true, headStart: awaitedHeadStart}
	f.cgroups = func() []string {
		dirs := slices.DeleteFunc(glob(patterns), func(dir string) bool {
			return except != "" && strings.TrimSuffix(filepath.Base(dir), ".scope") == except
		})
		stillMissed := map[string]int{}
		for _, dir := range glob(among) {
			if isOurs[dir] || misses[dir] < tries && anyHas(inCgroup(dir), variable) {
				dirs, isOurs[dir] = append(dirs, dir), true
			} else {
				stillMissed[dir] = misses[dir] + 1
			}
		}
		misses = stillMissed
		return dirs
	}
	return f
}

func (f *Follower) isStarting(pid int32) bool {
	stat := statOf(pid)
	if stat.State == "" {
		return false
	}
	started, err := stat.StartTime()
	return err == nil && time.Since(time.Unix(int64(started), 0)) < f.headStart
}

func glob(patterns []string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}

func anyHas(pids []int32, variable string) bool {
	const enough = 8
	return lo.SomeBy(lo.Take(pids, enough), func(pid int32) bool { return slices.Contains(Environ(pid), variable) })
}

// findCgroup also takes a name as /proc/PID/cgroup gives it for version 2.
func findCgroup(name string) (string, error) {
	for _, root := range []string{"", "/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(filepath.Join(root, name, "cgroup.procs")); err == nil {
			return filepath.EvalSymlinks(filepath.Join(root, name))
		}
	}
	return "", fmt.Errorf("%s is not a cgroup; name a directory under /sys/fs/cgroup", name)
}

// ErrNoProcess is one of CheckTarget's reasons.
var ErrNoProcess = errors.New("there is no process")

// CheckTarget says why a process may not be recorded.
func CheckTarget(pid int32) error {
	if _, running := ParentOf(pid); !running {
		return fmt.Errorf("%w %d; give the pid that ps shows on this node", ErrNoProcess, pid)
	}
	if status := statusOf(pid); status.TGID != int(pid) {
		return fmt.Errorf("%d is a thread; give its process, %d", pid, status.TGID)
	}
	if !IsUsers(pid) {
		return fmt.Errorf("process %d is not this user's own; attach as its user, or as root", pid)
	}
	return nil
}

// IsUsers holds a recorder with capabilities to the processes whose /proc files its user may read anyway.
func IsUsers(pid int32) bool {
	uid := os.Getuid()
	if uid == 0 {
		return true
	}
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/root", pid))
	// CAP_SYS_PTRACE passes that test, but not this: the files of a process that is closed to its user are root's.
	err = cmp.Or(err, unix.Faccessat(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/environ", pid), unix.R_OK, unix.AT_EACCESS))
	uids := statusOf(pid).UIDs
	return err == nil && !slices.ContainsFunc(uids[:], func(other uint64) bool { return other != uint64(uid) })
}

// allows leaves out gpuprof itself, which may share a cgroup or a shell with the job.
func (f *Follower) allows(pid, parent int32) bool {
	self := int32(os.Getpid())
	return IsUsers(pid) && (f.pollEvery != attachedPollEvery || pid != self && parent != self && pid != int32(os.Getppid()))
}
