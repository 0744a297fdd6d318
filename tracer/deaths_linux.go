package tracer

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/exits"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"golang.org/x/sys/unix"
)

const (
	// Of more than maxDeaths, the first half and the latest are kept.
	maxDeaths = 256
	// workerName is what PyTorch calls a loader's worker.
	workerName = "pt_data_worker"
)

// deaths follows how the processes end that have a part in training.
type deaths struct {
	watcher *exits.Watcher
	// involved have loaded PyTorch or CUDA, were forked from one that had, or have made a step.
	// Each has whether its parent was involved too.
	involved map[int32]bool
	list     []trace.Death
	// unseen counts the main processes whose status was not learnt.
	unseen int
}

func (r *Recorder) noteInvolved(c tree.Change) {
	_, parentIs := r.deaths.involved[c.Parent]
	switch {
	case c.Kind == tree.Forked && parentIs:
		// It may be gone before its environment is read, which is its parent's.
		if place, known := r.places[c.Parent]; known {
			r.places[c.PID] = place
		}
		r.involve(c.PID)
	case c.Kind == tree.Mapped && (probes.IsTorch(c.Path) || probes.IsCUDA(c.Path)):
		r.involve(c.PID)
	case c.Kind == tree.Executed:
		delete(r.deaths.involved, c.PID)
	}
}

func (r *Recorder) involve(pid int32) {
	d := &r.deaths
	if _, known := d.involved[pid]; known {
		return
	}
	if parent, watched := d.watcher.Watch(pid); watched {
		_, parentIs := d.involved[parent]
		d.involved[pid] = parentIs && reflect.DeepEqual(r.places[pid], r.places[parent])
	}
}

// involveTrainers is for those whose steps come from marks alone.
func (r *Recorder) involveTrainers() {
	for pid := range r.trainers {
		if _, known := r.deaths.involved[pid]; !known && tree.Alive(pid) {
			r.involve(pid)
		}
	}
}

func (r *Recorder) takeDeaths() {
	d := &r.deaths
	for _, exit := range d.watcher.Take() {
		isChild, involved := d.involved[exit.PID]
		delete(d.involved, exit.PID)
		switch {
		case !involved:
		case exit.Status == nil && !isChild && exit.PID != int32(r.opts.PID):
			d.unseen++
		case exit.Status == nil || exit.Status.ExitStatus() == 0:
		case len(d.list) == maxDeaths:
			d.list = append(slices.Delete(d.list, maxDeaths/2, maxDeaths/2+1), r.deathOf(exit, isChild))
		default:
			d.list = append(d.list, r.deathOf(exit, isChild))
		}
	}
}

func (r *Recorder) deathOf(exit exits.Exit, isChild bool) trace.Death {
	_, epoch := r.originAndEpoch()
	place := r.places[exit.PID]
	death := trace.Death{
		PID: exit.PID, ParentPID: exit.Parent, Role: trace.MainProcess, Time: epoch.Add(time.Duration(exit.Time)),
		Rank: place.Rank, WorldSize: place.WorldSize, Restart: place.Restart,
	}
	if exit.Name == workerName {
		death.Role = trace.LoaderWorker
	} else if isChild {
		death.Role = trace.ChildProcess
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

func (r *Recorder) describeDeaths(m *trace.Manifest) {
	m.Deaths = append([]trace.Death{}, r.deaths.list...)
	if r.deaths.unseen > 0 && failed(m.Exit) {
		lack(m, "how some of the job's processes ended", "their parents waited for them before gpuprof could look",
			"read the job's own log, or use Linux 6.15 or later")
	}
}

func failed(exit *trace.Exit) bool { return exit != nil && (exit.Code == nil || *exit.Code != 0) }
