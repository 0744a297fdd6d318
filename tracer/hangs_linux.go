package tracer

import (
	"maps"

	"github.com/gpuprof/gpuprof/tracer/internal/hang"
	"github.com/gpuprof/gpuprof/tracer/internal/helper"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type hangs struct {
	watcher hang.Watcher
	work    hang.Work
	// told is whether the manifest on disk has a stall, and a hang.
	told [2]bool
	// peers is not nil while the other recorders' manifests are being read, which a stalled disk could make for ever.
	peers chan []trace.Manifest
}

// watchForHangs should be called about once a second.
func (r *Recorder) watchForHangs(now int64) {
	h := &r.hangs
	working := false
	if h.watcher.Quiet() && r.opts.HangAfter >= 0 {
		working = h.work.Seen(now, maps.Keys(r.job.Members), r.job.Has(source.LoadedCUDA))
	} else {
		h.work.Forget()
	}
	h.watcher.Observe(now, r.progress(), working)
	// The other recorders go by this one's manifest, and a user by the hang in it.
	defer func() {
		if now := [2]bool{h.watcher.IsStalled(), h.watcher.Hang() != nil}; now != h.told {
			h.told = now
			r.writer.SetManifest(r.describe())
			r.writer.PublishSoon()
		}
	}()
	select {
	case others := <-h.peers:
		h.peers = nil
		if r.opts.HangAfter >= 0 {
			if warning := h.watcher.Judge(others); warning != "" {
				go r.opts.Warn(warning)
			}
		}
	default:
	}
	if h.peers == nil && r.opts.HangAfter >= 0 && h.watcher.Suspects() {
		h.peers = make(chan []trace.Manifest, 1)
		go func(into chan<- []trace.Manifest) { into <- r.peers().Others }(h.peers)
	}
}

func (r *Recorder) progress() []steps.Progress {
	processes := r.builder.Progress()
	for i := range processes {
		processes[i].WorldSize = r.job.Places[processes[i].PID].WorldSize
	}
	return processes
}

// peers may be called from any goroutine. A recorder that is alone starts no helper to learn that.
func (r *Recorder) peers() helper.Peers {
	if layout.CountManifests(r.opts.Dir) < 2 {
		return helper.Peers{}
	}
	return r.job.Helper.Peers(r.opts.Dir, r.job.Recorder)
}
