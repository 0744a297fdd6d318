package tracer

import (
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const ticksPerSecond = int(time.Second / source.TickEvery)

// run is the only goroutine that touches the sources and the builder until Stop.
func (r *Recorder) run() {
	defer close(r.done)
	ticker := time.NewTicker(source.TickEvery)
	defer ticker.Stop()
	r.poll()
	r.job.ReadEnvironments(r.change)
	for ticks := 0; ; {
		select {
		case <-r.stop:
			return
		case <-r.job.Wake:
			r.poll()
		case <-ticker.C:
			r.tick()
			ticks++
			if ticks%ticksPerSecond == 0 {
				r.watchForHangs(bpf.Now())
				r.updateManifest()
				r.writer.Feed(r.opts.Feed)
			}
		}
	}
}

// updateManifest hurries one with a new capture to the disk, where `gpuprof capture` may be waiting for it.
func (r *Recorder) updateManifest() {
	m := r.describe()
	r.writer.SetManifest(m)
	if n := len(m.Captures); n > 0 {
		if latest := [2]int32{int32(n), m.Captures[n-1].Number}; latest != r.lastCapture {
			r.lastCapture = latest
			r.writer.PublishSoon()
		}
	}
}

func (r *Recorder) change(c tree.Change) {
	r.noteCopier(c)
	for _, s := range r.sources {
		s.Change(c)
	}
}

func (r *Recorder) poll() {
	now := bpf.Now()
	r.job.Follow(now, r.change)
	for _, s := range r.sources {
		if poller, isUrgent := s.(source.Poller); isUrgent {
			poller.Poll(now)
		}
	}
}

func (r *Recorder) tick() {
	now := bpf.Now()
	r.job.Follow(now, r.change)
	r.job.ReadEnvironments(r.change)
	r.collect(now)
	if answered := r.stacks.Answered(); answered != r.lastAnswer {
		r.lastAnswer = answered
		r.writer.SetManifest(r.describe())
		r.writer.PublishSoon()
	}
	r.holdForCopiers()
	if r.job.Attached && !r.job.Awaited && r.job.Tree.Over() {
		r.ending.Do(func() { close(r.over) })
	}
}

func (r *Recorder) collect(now int64) {
	var rows trace.Rows
	for _, s := range r.sources {
		s.Collect(now, &rows)
	}
	r.journalTick(rows)
	r.writer.Add(rows)
	r.opts.OnRows(rows)
}
