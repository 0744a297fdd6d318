package exits

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Of more than maxDeaths, the first half and the latest are kept.
	maxDeaths = 256
	// workerName is what PyTorch calls a loader's worker.
	workerName = "pt_data_worker"
	weighEvery = 900 * time.Millisecond
	// weighAtOnce bounds the cost in a job with very many processes.
	weighAtOnce = 64
	// settling is how long a new process takes to fault in what it starts with.
	settling = time.Second

	maxGrown, leastGrowthBytes = 8, 32 << 20
)

// deaths is the source that follows how the processes end that have a part in training.
type deaths struct {
	source.Base
	job     *source.Job
	watcher *watcher
	weighed int64
	watched map[int32]*process
	list    []trace.Death
	// grown are those that grew the most, of the processes that have ended.
	grown []trace.Growth
	// unseen counts the main processes whose status was not learnt.
	unseen int
}

// process has loaded PyTorch or CUDA, was forked from one that had, or has made a step.
type process struct {
	parent int32
	since  int64
	// isInvolved lasts until it runs another program. isChild says that its parent was involved too.
	isInvolved, isChild bool
	// These are gone by the time that it has ended. The sizes are 0 if it was never weighed.
	name                        string
	firstRSSBytes, lastRSSBytes int64
	// growth is from the first step on, since any process grows as it starts.
	growth         trace.Growth
	firstAnonBytes int64
}

// NewSource never fails.
func NewSource(job *source.Job) (source.Source, error) {
	return &deaths{job: job, watcher: newWatcher(), weighed: bpf.Now(), watched: map[int32]*process{}}, nil
}

func (d *deaths) Close(int64) { d.watcher.close() }

func (d *deaths) Change(c tree.Change) {
	switch {
	case c.Kind == tree.Forked && d.isInvolved(c.Parent):
		// It may be gone before its environment is read, which is its parent's.
		if place, known := d.job.Places[c.Parent]; known {
			d.job.Places[c.PID] = place
		}
		d.involve(c.PID)
	case c.Kind == tree.Mapped && (c.IsTorch() || c.IsCUDA()):
		d.involve(c.PID)
	case c.Kind == tree.Executed && d.isInvolved(c.PID):
		d.watched[c.PID].isInvolved, d.watched[c.PID].isChild = false, false
	}
}

func (d *deaths) isInvolved(pid int32) bool {
	return d.watched[pid] != nil && d.watched[pid].isInvolved
}

func (d *deaths) involve(pid int32) {
	if d.watched[pid] == nil && len(d.watched) < maxWatched {
		if parent, watched := d.watcher.watch(pid); watched {
			d.watched[pid] = &process{parent: parent, since: bpf.Now()}
		}
	}
	if p := d.watched[pid]; p != nil && !p.isInvolved {
		p.isInvolved = true
		p.isChild = d.isInvolved(p.parent) && reflect.DeepEqual(d.job.Places[pid], d.job.Places[p.parent])
	}
}

func (d *deaths) Collect(now int64, _ trace.Rows) (none trace.Rows) {
	for len(d.watcher.ended) > 0 {
		d.noteExit(<-d.watcher.ended)
	}
	if d.job.IsOver {
		return none
	}
	// The steps of some come from marks alone.
	for pid := range d.job.Trainers {
		if !d.isInvolved(pid) && tree.Alive(pid) {
			d.involve(pid)
		}
	}
	if now-d.weighed >= int64(weighEvery) {
		for _, pid := range lo.Samples(lo.Keys(d.watched), weighAtOnce) {
			d.weigh(pid, now)
		}
		d.weighed = now
	}
	return none
}

func (d *deaths) weigh(pid int32, now int64) {
	p, name := d.watched[pid], readProc(pid, "comm")
	var total, resident, mapped int64
	// Unlike stat, this takes no lock that a stuck exec may hold.
	if _, _ = fmt.Sscan(readProc(pid, "statm"), &total, &resident, &mapped); resident == 0 {
		return
	}
	size := resident * int64(os.Getpagesize())
	p.name, p.lastRSSBytes = strings.TrimSpace(name), size
	if now-p.since < int64(settling) {
		return
	}
	p.firstRSSBytes = cmp.Or(p.firstRSSBytes, size)
	if d.job.TookStep {
		anon := (resident - mapped) * int64(os.Getpagesize())
		p.firstAnonBytes = cmp.Or(p.firstAnonBytes, anon)
		p.growth = trace.Growth{
			PID: pid, Rank: d.job.Places[pid].Rank, Role: roleOf(p.name, p.isChild && !d.job.Trainers[pid]),
			// A process gives memory back as it ends.
			FirstRSSBytes: cmp.Or(p.growth.FirstRSSBytes, size), LastRSSBytes: max(p.growth.LastRSSBytes, size),
			AnonymousBytes: new(max(ptr.Deref(p.growth.AnonymousBytes, 0), anon-p.firstAnonBytes)),
		}
	}
}

func (d *deaths) noteExit(end exit) {
	p := d.watched[end.pid]
	delete(d.watched, end.pid)
	d.grown = mostGrown(append(d.grown, p.growth))
	switch {
	case !p.isInvolved:
	case end.status == nil && !p.isChild && int(end.pid) != d.job.PID:
		d.unseen++
	case end.status == nil || end.status.ExitStatus() == 0:
	case len(d.list) == maxDeaths:
		d.list = append(slices.Delete(d.list, maxDeaths/2, maxDeaths/2+1), d.deathOf(p, end))
	default:
		d.list = append(d.list, d.deathOf(p, end))
	}
}

func roleOf(name string, isChild bool) string {
	switch {
	case name == workerName:
		return trace.LoaderWorker
	case isChild:
		return trace.ChildProcess
	}
	return trace.MainProcess
}

func (d *deaths) deathOf(p *process, end exit) trace.Death {
	place := d.job.Places[end.pid]
	death := trace.Death{
		PID: end.pid, ParentPID: p.parent, Role: roleOf(cmp.Or(end.name, p.name), p.isChild),
		Time: d.job.WallTime(end.time), Rank: place.Rank, WorldSize: place.WorldSize, Restart: place.Restart,
		FirstRSSBytes: lo.EmptyableToPtr(p.firstRSSBytes), LastRSSBytes: lo.EmptyableToPtr(p.lastRSSBytes),
	}
	if status := end.status; status.Signaled() {
		death.Signal = new(cmp.Or(unix.SignalName(status.Signal()), status.Signal().String()))
	} else {
		death.Code = new(status.ExitStatus())
	}
	return death
}

func (d *deaths) Describe(m *trace.Manifest) {
	running := lo.MapToSlice(d.watched, func(_ int32, p *process) trace.Growth { return p.growth })
	m.Deaths, m.Growth = append([]trace.Death{}, d.list...), mostGrown(append(running, d.grown...))
	if d.unseen > 0 && m.Exit != nil && ptr.Deref(m.Exit.Code, 1) != 0 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "deaths", What: "how some of the job's processes ended",
			Why:    "their parents waited for them before gpuprof could look",
			Remedy: "read the job's own log, or use Linux 6.15 or later",
		})
	}
}

func mostGrown(all []trace.Growth) []trace.Growth {
	all = slices.DeleteFunc(all, func(g trace.Growth) bool { return g.LastRSSBytes-g.FirstRSSBytes < leastGrowthBytes })
	slices.SortFunc(all, func(a, b trace.Growth) int {
		return cmp.Or(cmp.Compare(b.Bytes(), a.Bytes()), cmp.Compare(a.PID, b.PID))
	})
	return all[:min(len(all), maxGrown)]
}
