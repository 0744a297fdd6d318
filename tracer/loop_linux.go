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
				r.writer.SetManifest(r.describe())
				r.writer.Feed(r.job.Feed)
			}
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
		s.Poll(now)
	}
}

func (r *Recorder) tick() {
	now := bpf.Now()
	r.job.Follow(now, r.change)
	r.job.ReadEnvironments(r.change)
	r.job.RepairScratch()
	for _, s := range r.sources {
		s.Emit(now)
	}
	r.collect(now)
	if r.job.FlushManifest {
		r.flushManifest()
	}
	r.holdForCopiers()
	if r.job.Attach && !r.job.Awaited && r.job.Tree.Over() {
		r.ending.Do(func() { close(r.over) })
	}
}

func (r *Recorder) flushManifest() {
	r.job.FlushManifest = false
	r.writer.SetManifest(r.describe())
	r.writer.PublishSoon()
}

func (r *Recorder) collect(now int64) {
	rows, samples := r.buildSteps(now), trace.Rows{}
	for _, s := range r.sources {
		samples.Append(s.Collect(now, rows))
	}
	r.journalTick(rows, samples)
	rows.Append(samples)
	r.writer.Add(rows)
	r.job.OnRows(rows)
}
