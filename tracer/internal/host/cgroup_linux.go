package host

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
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
	process procfs.Proc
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
	w := &cgroupWatcher{}
	if fs, err := procfs.NewFS(proc); err == nil {
		w.mounts, _ = fs.GetMounts()
		w.process, _ = fs.Proc(int(pid))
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
	if w.process.PID == 0 {
		return
	}
	groups, err := w.process.Cgroups()
	stat, statErr := w.process.Stat()
	// Version 1 shows a process that has ended in its root cgroup.
	if cmp.Or(err, statErr) != nil || stat.Flags&exiting != 0 || w.born != nil && *w.born != stat.Starttime {
		return
	}
	w.born = &stat.Starttime
	w.throttled = replace(w.throttled, w.findQuota(lineage("cpu", groups, w.mounts)))
	w.oomKills = replace(w.oomKills, w.findMemory(lineage("memory", groups, w.mounts)))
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
	text := readText(l.dir + "/cpu.max")
	if l.v1 {
		text = readText(l.dir+"/cpu.cfs_quota_us") + " " + readText(l.dir+"/cpu.cfs_period_us")
	}
	var allowed, period float64
	if _, err := fmt.Sscan(text, &allowed, &period); err != nil || allowed <= 0 || period <= 0 {
		return nil
	}
	return new(allowed / period)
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

// cgroupLevel is one cgroup: its name as in /proc/PID/cgroup, and its directory.
type cgroupLevel struct {
	name, dir string
	v1        bool
}

// lineage lists a process's cgroup for a controller, and then its ancestors as
// far as they are mounted here. Version 1 wins, since a controller that it has
// is missing from version 2.
func lineage(controller string, groups []procfs.Cgroup, mounts []*procfs.MountInfo) (longest []cgroupLevel) {
	group, v1 := lo.Find(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, controller) })
	if !v1 {
		group, _ = lo.Find(groups, func(g procfs.Cgroup) bool { return g.HierarchyID == 0 })
	}
	// A cgroup outside this cgroup namespace shows as "/../name".
	if group.Path != path.Clean("/"+group.Path) {
		return nil
	}
	for _, mount := range mounts {
		_, hasController := mount.SuperOptions[controller]
		if v1 && mount.FSType == "cgroup" && hasController || !v1 && mount.FSType == "cgroup2" {
			if levels := within(mount, group.Path, v1); len(levels) >= len(longest) {
				longest = levels
			}
		}
	}
	return longest
}

// within lists name and its ancestors in a mount, which in a container may be of a part of the tree.
func within(mount *procfs.MountInfo, name string, v1 bool) (levels []cgroupLevel) {
	root := strings.TrimSuffix(mount.Root, "/")
	for strings.HasPrefix(name+"/", root+"/") {
		levels = append(levels, cgroupLevel{name, path.Join(mount.MountPoint, name[len(root):]), v1})
		if name == "/" {
			break
		}
		name = path.Dir(name)
	}
	return levels
}
