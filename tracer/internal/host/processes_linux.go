package host

import (
	"slices"
	"strconv"

	"github.com/samber/lo"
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
	members []*process
	byPID   map[int32]*process
	first   *process
	// launcher is the first process's parent, or 0. Once it has waited for that, it is the only
	// place where the job's last moments can be read. atStart is what it had inherited before the job.
	launcher int32
	atStart  usage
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
		j.launcher, j.atStart = now.parent, inherited(j.dir(now.parent))
	}
	return j
}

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
	dir := j.dir(pid)
	p := &process{
		pid: pid, statFile: kernelFile{Path: dir + "/stat"}, ioFile: kernelFile{Path: dir + "/io"},
		statusFile: kernelFile{Path: dir + "/status"}, threads: threads{dir: dir + "/task", pid: int(pid)},
	}
	j.members, j.byPID[pid] = append(j.members, p), p
}

// Sample fills in the job's own columns, and says how many system calls that took.
// The last sample leaves nothing for later.
func (j *processSet) Sample(row *trace.Host, last bool) (calls int) {
	j.files.calls = 0
	for _, p := range j.members {
		p.read(&j.files)
		if !p.gone {
			p.parent = j.byPID[p.stat.parent]
		}
	}
	for _, p := range j.members {
		if p.gone {
			j.bury(p)
		}
	}
	j.members = slices.DeleteFunc(j.members, func(p *process) bool { return p.gone })

	used := j.lastMoments()
	var running int64
	var cpus unix.CPUSet
	for _, p := range j.members {
		p.settle(&used)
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
	if j.byPID[p.pid] == p {
		delete(j.byPID, p.pid)
	}
	heir := p
	for range j.members { // A reused pid could make a circle of parents.
		if heir = heir.parent; heir == nil || p == j.first {
			return
		}
		if !heir.gone || heir == j.first {
			p.addCounted(&heir.owed)
			return
		}
	}
}

// lastMoments gives, once, what the first process used beyond what was counted before it went.
func (j *processSet) lastMoments() (rest usage) {
	if !j.first.gone || j.launcher == 0 {
		return rest
	}
	var counted amounts
	j.first.addCounted(&counted)
	for i, total := range inherited(j.dir(j.launcher)) {
		if total != nil && j.atStart[i] != nil {
			rest[i] = new(max(*total-*j.atStart[i]-counted[i], 0))
		}
	}
	j.launcher = 0
	return rest
}

// inherited is what a process has from its children. Of its I/O, that is all but its own threads'.
func inherited(dir string) (u usage) {
	now, err := parseStat(readText(dir + "/stat"))
	if err != nil {
		return u
	}
	u[childrenCPU] = &now.childrenNS
	u.setIO(readText(dir + "/io"))
	for _, path := range glob(dir, "task/*/io") {
		var own usage
		own.setIO(readText(path))
		for i := range own {
			if u[i] != nil {
				*u[i] -= lo.FromPtr(own[i])
			}
		}
	}
	return u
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
	return lo.EmptyableToPtr(cpuset.New(list...).String())
}
