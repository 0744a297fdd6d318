package tracer

import (
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/marks"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const ticksPerSecond = int(time.Second / probes.TickEvery)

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
			if ticks++; ticks%ticksPerSecond == 0 {
				r.deaths.watcher.Weigh()
				r.watchForHangs(bpf.Now())
				r.writer.SetManifest(r.describe())
				r.writer.Feed(r.opts.Feed)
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
	r.holdForCopiers()
	r.takeDeaths()
	r.involveTrainers()
	if r.opts.Attach && r.opts.Await == nil && r.tree.Over() {
		r.ending.Do(func() { close(r.over) })
	}
}

func (r *Recorder) deliver(windows []trace.Window) {
	rows := r.builder.Take()
	rows.Windows, rows.GPU = windows, r.gpu.Take()
	r.gpuUse.Attach(rows, r.gpu.CardsOf)
	if r.shared {
		rows.GPU = r.cards.keepOwn(r.manifest.RunID, rows.GPU)
	}
	if r.host != nil {
		rows.Host, rows.Ports = r.host.Take()
	}
	for i := range rows.Steps {
		step := &rows.Steps[i]
		step.WorldSize, step.Restart = r.places[step.PID].WorldSize, r.places[step.PID].Restart
		if r.members[step.PID] {
			r.trainers[step.PID] = true
		}
	}
	if len(rows.Steps) > 0 && !r.trained {
		r.trained = true
		r.adopt(rows.Steps[0].PID, true)
	}
	r.writer.Add(rows)
	r.opts.OnRows(rows)
}
