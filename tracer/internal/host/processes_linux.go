package host

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file adds up what the processes of a job use.
//
// The kernel adds a process's CPU time and I/O to its parent's when the parent
// waits for it. That is how a process that lives between two samples is counted,
// and why what was already counted of one must be taken off its parent's gain.

// maxProcesses is how many are followed at once. The CPU time and I/O of any
// more are counted when their parents wait for them.
const maxProcesses = 4096

// processSet is a set of processes. It is not safe for concurrent use.
type processSet struct {
	proc string
	// members are in the order of their births, so a parent is read before its children.
	members  []*process
	byPID    map[int32]*process
	first    *process
	launcher *launcher
	files    fileBudget
	// Overflowed is whether there were ever more than maxProcesses.
	Overflowed bool
}

// newProcessSet starts with a process that has not begun its program, and whose parent
// waits for no other. It holds at most descriptors files open.
func newProcessSet(proc string, pid int32, descriptors int) *processSet {
	j := &processSet{proc: proc, byPID: map[int32]*process{}, files: fileBudget{spare: descriptors}}
	j.Add(pid)
	j.first = j.members[0]
	if now, err := j.first.readStat(&j.files); err == nil {
		j.launcher = watchLauncher(j.dir(now.parent))
	}
	return j
}

// IgnoreLauncher is for a first process whose parent may wait for others too.
func (j *processSet) IgnoreLauncher() { j.launcher = nil }

func (j *processSet) dir(pid int32) string { return j.proc + "/" + strconv.Itoa(int(pid)) }

// Add takes a process that was born after the job began.
func (j *processSet) Add(pid int32) {
	if len(j.members) >= maxProcesses {
		j.Overflowed = true
		return
	}
	// One that is known under this pid is either the same process or about to be found gone.
	if known := j.byPID[pid]; known != nil {
		if _, err := known.readStat(&j.files); !isGone(err) {
			return
		}
	}
	p := newProcess(pid, j.dir(pid))
	j.members, j.byPID[pid] = append(j.members, p), p
}

// Sample fills in the job's own columns, and says how many system calls that took.
// The last sample leaves nothing for later.
func (j *processSet) Sample(row *trace.Host, last bool) (calls int) {
	j.files.calls = 0
	var gone []*process
	for _, p := range j.members {
		p.read(&j.files)
		if p.gone {
			gone = append(gone, p)
		} else {
			p.parent = j.byPID[p.stat.parent]
		}
	}
	for _, p := range gone {
		j.bury(p)
	}
	var used usage
	if j.first.gone && j.launcher != nil {
		used, j.launcher = j.launcher.collect(j.first.counted()), nil
	}
	j.members = slices.DeleteFunc(j.members, func(p *process) bool { return p.gone })
	for _, p := range gone {
		if j.byPID[p.pid] == p {
			delete(j.byPID, p.pid)
		}
	}

	var running int64
	var cpus unix.CPUSet
	for _, p := range j.members {
		used.add(p.settle())
		if p.running() {
			running++
			row.RSSBytes = plus(row.RSSBytes, new(p.stat.rssBytes))
			row.RunQueueWaitNS = plus(row.RunQueueWaitNS, p.threads.wait(&j.files, p.stat.threads, last))
			mergeCPUs(&cpus, &p.threads.cpus)
		}
	}
	if used[ownCPU] != nil || used[childrenCPU] != nil {
		row.Processes = &running
	}
	row.CPUNS, row.CPUsAllowed = plus(used[ownCPU], used[childrenCPU]), formatCPUs(&cpus)
	row.DiskReadBytes, row.DiskWriteBytes, row.ReadCallBytes = used[diskRead], used[diskWrite], used[readCalls]
	return j.files.calls
}

// bury tells the ancestor that will be credited with a process's usage how much
// of it has been counted. An orphan's goes to no process of the job.
func (j *processSet) bury(p *process) {
	p.close(&j.files)
	if p == j.first {
		return
	}
	heir := p
	for range j.members {
		heir = heir.parent
		if heir == nil {
			return
		}
		if !heir.gone || heir == j.first {
			heir.owed.add(p.counted())
			return
		}
	}
}

// Close releases the job's files.
func (j *processSet) Close() {
	for _, p := range j.members {
		p.close(&j.files)
	}
}

func mergeCPUs(into, from *unix.CPUSet) {
	for i := range into {
		into[i] |= from[i]
	}
}

// formatCPUs writes a set as the kernel does: "0-3,8".
func formatCPUs(cpus *unix.CPUSet) *string {
	var list []int
	for cpu, count := 0, cpus.Count(); len(list) < count; cpu++ {
		if cpus.IsSet(cpu) {
			list = append(list, cpu)
		}
	}
	return nonEmpty(cpuset.New(list...).String())
}
