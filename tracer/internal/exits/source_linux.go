package exits

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sys/unix"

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
)

// deaths is the source that follows how the processes end that have a part in training.
type deaths struct {
	source.Base
	job     *source.Job
	watcher *Watcher
	weighed int64
	// involved have loaded PyTorch or CUDA, were forked from one that had, or have made a step.
	// Each has whether its parent was involved too.
	involved map[int32]bool
	list     []trace.Death
	growth   growth
	// unseen counts the main processes whose status was not learnt.
	unseen int
}

// NewSource never fails.
func NewSource(job *source.Job) (source.Source, error) {
	return &deaths{job: job, watcher: New(bpf.Now), weighed: bpf.Now(), involved: map[int32]bool{}}, nil
}

func (d *deaths) Close(int64) { d.watcher.Close() }

func (d *deaths) Change(c tree.Change) {
	_, parentIs := d.involved[c.Parent]
	switch {
	case c.Kind == tree.Forked && parentIs:
		// It may be gone before its environment is read, which is its parent's.
		if place, known := d.job.Places[c.Parent]; known {
			d.job.Places[c.PID] = place
		}
		d.involve(c.PID)
	case c.Kind == tree.Mapped && (c.IsTorch() || c.IsCUDA()):
		d.involve(c.PID)
	case c.Kind == tree.Executed:
		delete(d.involved, c.PID)
	}
}

func (d *deaths) involve(pid int32) {
	if _, known := d.involved[pid]; known {
		return
	}
	if parent, watched := d.watcher.Watch(pid); watched {
		_, parentIs := d.involved[parent]
		d.involved[pid] = parentIs && reflect.DeepEqual(d.job.Places[pid], d.job.Places[parent])
	}
}

func (d *deaths) Collect(now int64, _ trace.Rows) (none trace.Rows) {
	d.takeExits()
	if d.job.IsOver {
		return none
	}
	// The steps of some come from marks alone.
	for pid := range d.job.Trainers {
		if _, known := d.involved[pid]; !known && tree.Alive(pid) {
			d.involve(pid)
		}
	}
	if now-d.weighed >= int64(weighEvery) {
		for _, p := range d.watcher.Weigh() {
			if d.job.TookStep {
				role := roleOf(p, d.involved[p.PID] && !d.job.Trainers[p.PID])
				d.growth.note(trace.Growth{PID: p.PID, Rank: d.job.Places[p.PID].Rank, Role: role, LastRSSBytes: p.LastRSSBytes})
			}
		}
		d.weighed = now
	}
	return none
}

func (d *deaths) takeExits() {
	for _, exit := range d.watcher.Take() {
		isChild, involved := d.involved[exit.PID]
		delete(d.involved, exit.PID)
		d.growth.end(exit.PID)
		switch {
		case !involved:
		case exit.Status == nil && !isChild && int(exit.PID) != d.job.PID:
			d.unseen++
		case exit.Status == nil || exit.Status.ExitStatus() == 0:
		case len(d.list) == maxDeaths:
			d.list = append(slices.Delete(d.list, maxDeaths/2, maxDeaths/2+1), d.deathOf(exit, isChild))
		default:
			d.list = append(d.list, d.deathOf(exit, isChild))
		}
	}
}

func roleOf(exit Exit, isChild bool) string {
	switch {
	case exit.Name == workerName:
		return trace.LoaderWorker
	case isChild:
		return trace.ChildProcess
	}
	return trace.MainProcess
}

func (d *deaths) deathOf(exit Exit, isChild bool) trace.Death {
	place := d.job.Places[exit.PID]
	death := trace.Death{
		PID: exit.PID, ParentPID: exit.Parent, Role: roleOf(exit, isChild), Time: d.job.WallTime(exit.Time),
		Rank: place.Rank, WorldSize: place.WorldSize, Restart: place.Restart,
	}
	if status := exit.Status; status.Signaled() {
		death.Signal = new(cmp.Or(unix.SignalName(status.Signal()), status.Signal().String()))
	} else {
		death.Code = new(status.ExitStatus())
	}
	if exit.FirstRSSBytes > 0 {
		death.FirstRSSBytes = &exit.FirstRSSBytes
	}
	if exit.LastRSSBytes > 0 {
		death.LastRSSBytes = &exit.LastRSSBytes
	}
	return death
}

func (d *deaths) Describe(m *trace.Manifest) {
	m.Deaths, m.Growth = append([]trace.Death{}, d.list...), d.growth.list()
	if d.unseen > 0 && failed(m.Exit) {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "deaths", What: "how some of the job's processes ended",
			Why:    "their parents waited for them before gpuprof could look",
			Remedy: "read the job's own log, or use Linux 6.15 or later",
		})
	}
}

func failed(exit *trace.Exit) bool { return exit != nil && (exit.Code == nil || *exit.Code != 0) }
