package tracer

import (
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/marks"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/job"
	"github.com/prometheus/procfs"
)

const ticksPerManifest = 10

// run is the only goroutine that touches the sources and the builder until Stop.
func (r *Recorder) run() {
	defer close(r.done)
	ticker := time.NewTicker(probes.TickEvery)
	defer ticker.Stop()
	r.poll()
	r.readEnvironments()
	for ticks := 0; ; {
		select {
		case <-r.stop:
			return
		case <-r.wake:
			r.poll()
		case <-ticker.C:
			r.tick()
			if ticks++; ticks%ticksPerManifest == 0 {
				r.writer.SetManifest(r.describe())
			}
		}
	}
}

func (r *Recorder) poll() {
	now := bpf.Now()
	r.tree.Changes(now, r.change)
	if r.probes != nil {
		r.probes.Poll(now)
	}
}

func (r *Recorder) tick() {
	now := bpf.Now()
	r.tree.Changes(now, r.change)
	r.readEnvironments()
	if r.marks != nil {
		r.marks.Read(bpf.Now)
	}
	var windows []trace.Window
	if r.probes != nil {
		windows = r.probes.Tick(now)
	} else {
		r.emit(event.Event{Kind: event.Tick, Time: now - marks.InTransit})
	}
	r.deliver(windows)
	if r.opts.Attach && r.tree.Over() {
		r.ending.Do(func() { close(r.over) })
	}
}

func (r *Recorder) change(c tree.Change) {
	switch c.Kind {
	case tree.Forked:
		r.manifest.Processes++
		r.host.AddProcess(c.PID)
		r.unread[c.PID] = true
	case tree.Executed:
		r.unread[c.PID] = true
	case tree.Exited:
		delete(r.unread, c.PID)
		r.gpu.RemoveProcess(c.PID)
		r.host.RemoveProcess(c.PID)
	case tree.Mapped:
		r.sawTorch = r.sawTorch || probes.IsTorch(c.Path)
		if probes.IsCUDA(c.Path) {
			r.readEnvironment(c.PID)
			r.gpu.UsesCUDA(c.PID)
		}
	}
	if r.probes != nil {
		r.probes.Change(c)
	}
	if r.marks != nil {
		r.marks.Change(c)
	}
}

// Environments are read on a tick, not at the exec: the new one is not in place
// until a moment later, and by the tick most short-lived processes are gone.
func (r *Recorder) readEnvironments() {
	for pid := range r.unread {
		r.readEnvironment(pid)
	}
}

func (r *Recorder) readEnvironment(pid int32) {
	if r.unread[pid] {
		delete(r.unread, pid)
		r.gpu.AddProcess(pid, environOf(pid))
	}
}

func environOf(pid int32) []string {
	process, err := procfs.NewProc(int(pid))
	if err != nil {
		return nil
	}
	environ, _ := process.Environ()
	return environ
}

func rankOf(pid int32) *int32 { return job.Rank(environOf(pid)) }

func (r *Recorder) deliver(windows []trace.Window) {
	rows := r.builder.Take()
	rows.Windows, rows.GPU = windows, r.gpu.Take()
	r.gpuUse.Attach(rows, r.gpu.CardsOf)
	rows.Host, rows.Ports = r.host.Take()
	r.trained = r.trained || len(rows.Steps) > 0
	r.writer.Add(rows)
	r.opts.OnRows(rows)
}
