package host

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file adds up a job's memory, with a shared page counted once.

const (
	// A fork of under leastForkBytes, such as a subshell, is not worth reading and counts in full.
	leastForkBytes = 8 << 20
	// One with under leastFaults has copied nothing. It may be in vfork, where its parent's pages all seem its own.
	leastFaults = 64
	// forkGrace is how long a sample waits for the forks' pages, which are locked while a process maps memory.
	forkGrace = 100 * time.Millisecond
)

// resident is a process's memory, other than mapped files.
type resident struct{ anonBytes, shmemBytes int64 }

func parseResident(status string) *resident {
	anon, shmem := numberAfter(status, "RssAnon:"), numberAfter(status, "RssShmem:")
	if anon == nil || shmem == nil {
		return nil
	}
	return &resident{*anon << 10, *shmem << 10}
}

// memoryWatcher is not safe for concurrent use.
type memoryWatcher struct {
	// forks belongs to the update in progress, while there is one.
	forks    forkWatcher
	updating chan map[*process]inheritance
	known    map[*process]inheritance
	// unread has, for each fork that awaits its turn, the size that it is taken to share meanwhile.
	unread map[*process]int64
}

// Sample fills in the job's memory, in a row that has the node's. Its error is why some fork was counted in full.
func (w *memoryWatcher) Sample(row *trace.Host, job *processSet, trainers map[int32]bool) (err error) {
	members := lo.Filter(job.members, func(p *process, _ int) bool { return p.running() && p.resident != nil })
	if len(members) == 0 {
		return nil
	}
	w.update(forksOf(job, members))
	var anon, copied, mostCopied int64
	unread := map[*process]int64{}
	for _, p := range members {
		found, isKnown := w.known[p]
		switch {
		case !p.isFork():
			found = inheritance{}
		case !isKnown && p.parent != nil && p.parent.resident != nil:
			unread[p] = cmp.Or(w.unread[p], min(p.resident.anonBytes, p.parent.resident.anonBytes))
			found.sharedBytes = unread[p]
		}
		own := max(p.resident.anonBytes-found.sharedBytes, 0)
		anon, copied, err = anon+own, copied+min(found.copiedBytes, own), cmp.Or(err, found.err)
		if !trainers[p.pid] {
			mostCopied = max(mostCopied, min(found.copiedBytes, own))
		}
	}
	w.unread = unread
	shmem := sharedMemory(members)
	shmem = min(shmem, lo.FromPtrOr(row.NodeShmemBytes, shmem))
	row.MemoryBytes, row.ShmemBytes = new(wholeKiB(anon+shmem)), &shmem
	if err == nil {
		row.CopiedBytes, row.WorkerCopiedBytes = new(wholeKiB(copied)), new(wholeKiB(mostCopied))
	}
	return err
}

func wholeKiB(bytes int64) int64 { return bytes >> 10 << 10 }

func (p *process) isFork() bool { return p.stat.isFork && p.resident.anonBytes >= leastForkBytes }

func forksOf(job *processSet, members []*process) []fork {
	members = lo.Filter(members, func(p *process, _ int) bool { return p.isFork() && p.stat.faults >= leastFaults })
	children := lo.CountValuesBy(members, func(p *process) int32 { return p.stat.parent })
	return lo.Map(members, func(p *process, _ int) fork {
		f := fork{
			id: p, dir: job.dir(p.pid), anonBytes: p.resident.anonBytes, faults: p.stat.faults,
			siblings: children[p.stat.parent], hasForks: children[p.pid] > 0,
		}
		// No process outside the job is read. None has the pid 0.
		f.parentDir = job.dir(lo.Ternary(p.parent == nil, 0, p.stat.parent))
		return f
	})
}

// update leaves what is known as it was, while the kernel does not answer.
func (w *memoryWatcher) update(forks []fork) {
	if w.updating == nil {
		done := make(chan map[*process]inheritance, 1)
		w.updating = done
		go func() { done <- w.forks.update(forks, time.Now()) }()
	}
	select {
	case w.known = <-w.updating:
		w.updating = nil
	case <-time.After(forkGrace):
	}
}

// sharedMemory takes a process's shared memory to be its parent's, as far as its parent has any. That is so of a
// dataset or a batch, which workers share with their rank. What each rank has pinned adds up.
func sharedMemory(members []*process) (total int64) {
	beyond := map[*process]int64{} // What a process's descendants have, beyond its own.
	for _, p := range slices.Backward(members) {
		family := p.resident.shmemBytes + beyond[p]
		if p.parent != nil && p.parent.running() && p.parent.resident != nil {
			beyond[p.parent] += max(family-p.parent.resident.shmemBytes, 0)
		} else {
			total += family
		}
	}
	return total
}
