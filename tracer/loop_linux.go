package tracer

import (
	"path/filepath"
	"slices"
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
	ticker := time.Tick(source.TickEvery)
	r.poll()
	r.job.ReadEnvironments(r.change)
	for ticks := 0; ; {
		select {
		case <-r.stop:
			return
		case <-r.job.Wake:
			r.poll()
		case <-ticker:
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
	if r.job.Attach && !r.job.Awaited && r.job.Tree.Over() && r.job.OnOver != nil {
		r.job.OnOver()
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

// Jobs often begin by saving their code, and the run directory is often among it. These
// programs fail if a file changes or vanishes while they read a tree.
var copiers = []string{"tar", "bsdtar", "cpio", "zip", "7z", "7za", "cp", "scp", "rsync", "rclone", "find", "du", "git"}

// nextCopier is how long a script may take to start another.
const nextCopier = 2 * time.Second

func (r *Recorder) noteCopier(c tree.Change) {
	switch {
	case c.Kind == tree.Mapped && slices.Contains(copiers, filepath.Base(c.Path)):
		r.copiers[c.PID] = true
		r.holdForCopiers()
	case c.Kind == tree.Exited:
		delete(r.copiers, c.PID)
	}
}

// holdForCopiers keeps the files still for them, unless there are steps to lose.
func (r *Recorder) holdForCopiers() {
	if len(r.job.Trainers) > 0 {
		r.writer.Hold(0)
	} else if len(r.copiers) > 0 {
		r.writer.Hold(nextCopier)
	}
}
