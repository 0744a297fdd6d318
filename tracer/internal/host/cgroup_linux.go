package host

import (
	"os"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/prometheus/procfs"
)

// This file reads the limits on a process, and what they cost it, from
// cgroups of either version.

const (
	// findEvery is how many samples apart to look for a move or a new limit.
	findEvery = 16
	// Version 1 writes "no limit" as a number near the largest.
	unlimited = 1 << 62
	// exiting is PF_EXITING, among the flags in /proc/PID/stat.
	exiting = 0x4
)

// cgroupWatcher follows the cgroups of one process. It is not safe for concurrent use.
type cgroupWatcher struct {
	proc    string
	pid     int
	born    *uint64
	mounts  []*procfs.MountInfo
	samples int

	cpuCgroup, memoryCgroup *string
	quota                   *float64
	memoryLimit             *int64
	throttled, oomKills     []*cgroupCounter
}

// cgroupCounter is one line of a cgroup's file.
type cgroupCounter struct {
	file  *kernelFile
	key   string
	scale int64
	total runningTotal
}

func (c *cgroupCounter) advance() *int64 {
	return times(c.total.Advance(numberAfter(c.file.Text(), c.key)), c.scale)
}

// watchCgroups starts counting from now.
func watchCgroups(proc string, pid int32) *cgroupWatcher {
	w := &cgroupWatcher{proc: proc, pid: int(pid)}
	if fs, err := procfs.NewFS(proc); err == nil {
		w.mounts, _ = fs.GetMounts()
	}
	w.find()
	return w
}

// Sample fills in the cgroups' columns. It works after the process has gone.
func (w *cgroupWatcher) Sample(row *trace.Host) {
	row.CPUCgroup, row.CPUQuota, row.CPUThrottledNS = w.cpuCgroup, w.quota, largestIncrease(w.throttled)
	row.MemoryCgroup, row.MemoryLimitBytes, row.OOMKills = w.memoryCgroup, w.memoryLimit, largestIncrease(w.oomKills)
	// A command such as systemd-run moves itself as soon as it starts.
	w.samples++
	if w.samples <= 2 || w.samples%findEvery == 0 {
		w.find()
	}
}

func largestIncrease(counters []*cgroupCounter) (largest *int64) {
	for _, c := range counters {
		if n := c.advance(); n != nil && (largest == nil || *n > *largest) {
			largest = n
		}
	}
	return largest
}

func (w *cgroupWatcher) find() {
	groups, err := w.groups()
	if err != nil {
		return
	}
	w.throttled = replace(w.throttled, w.findQuota(lineage("cpu", groups, w.mounts)))
	w.oomKills = replace(w.oomKills, w.findMemory(lineage("memory", groups, w.mounts)))
}

// groups fails for a process that has ended, which version 1 shows in its root cgroup.
func (w *cgroupWatcher) groups() ([]procfs.Cgroup, error) {
	fs, err := procfs.NewFS(w.proc)
	if err != nil {
		return nil, err
	}
	process, err := fs.Proc(w.pid)
	if err != nil {
		return nil, err
	}
	groups, err := process.Cgroups()
	if err != nil {
		return nil, err
	}
	stat, err := process.Stat()
	if err == nil && (stat.Flags&exiting != 0 || w.born != nil && *w.born != stat.Starttime) {
		err = os.ErrProcessDone
	}
	if err == nil {
		w.born = &stat.Starttime
	}
	return groups, err
}

// findQuota looks for the tightest quota. Where a cgroup and its parent have the
// same, as a container and its pod do, either may be the one that is throttled.
func (w *cgroupWatcher) findQuota(levels []cgroupLevel) (throttled []*cgroupCounter) {
	w.cpuCgroup, w.quota = nil, nil
	for _, l := range levels {
		quota := l.quota()
		if quota == nil || w.quota != nil && *quota > *w.quota {
			continue
		}
		if w.quota != nil && *quota < *w.quota {
			throttled = nil
		}
		w.cpuCgroup, w.quota = &l.name, quota
		c := &cgroupCounter{file: &kernelFile{Path: l.dir + "/cpu.stat"}, key: "throttled_usec", scale: 1000}
		if l.v1 {
			c.key, c.scale = "throttled_time", 1
		}
		throttled = append(throttled, c)
	}
	return throttled
}

// quota is in CPUs.
func (l cgroupLevel) quota() *float64 {
	var words [2]string
	if l.v1 {
		words = [2]string{readText(l.dir + "/cpu.cfs_quota_us"), readText(l.dir + "/cpu.cfs_period_us")}
	} else {
		splitWords(readText(l.dir+"/cpu.max"), words[:])
	}
	allowed, period := parseInt(words[0]), parseInt(words[1])
	if allowed == nil || period == nil || *allowed <= 0 || *period <= 0 {
		return nil
	}
	return new(float64(*allowed) / float64(*period))
}

// findMemory takes the lowest limit of all levels, and the kills of the innermost
// that counts them: a kill is charged to its victim's cgroup, whoever's limit was hit.
func (w *cgroupWatcher) findMemory(levels []cgroupLevel) (kills []*cgroupCounter) {
	w.memoryCgroup, w.memoryLimit = nil, nil
	for _, l := range levels {
		limitFile, eventsFile := "/memory.max", "/memory.events"
		if l.v1 {
			limitFile, eventsFile = "/memory.limit_in_bytes", "/memory.oom_control"
		}
		if limit := parseInt(readText(l.dir + limitFile)); limit != nil && *limit < unlimited &&
			(w.memoryLimit == nil || *limit < *w.memoryLimit) {
			w.memoryLimit = limit
		}
		if kills == nil && numberAfter(readText(l.dir+eventsFile), "oom_kill") != nil {
			w.memoryCgroup = &l.name
			kills = []*cgroupCounter{{file: &kernelFile{Path: l.dir + eventsFile}, key: "oom_kill", scale: 1}}
		}
	}
	return kills
}

// replace starts the found counters, unless they are the ones that are running.
func replace(running, found []*cgroupCounter) []*cgroupCounter {
	if slices.EqualFunc(running, found, func(a, b *cgroupCounter) bool { return a.file.Path == b.file.Path }) {
		return running
	}
	for _, c := range running {
		c.file.Close()
	}
	for _, c := range found {
		_ = c.file.Keep() // Each read will try again.
		c.advance()
	}
	return found
}

// Close releases the files.
func (w *cgroupWatcher) Close() {
	w.throttled, w.oomKills = replace(w.throttled, nil), replace(w.oomKills, nil)
}
