package tracer

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
)

// Replay is for tests. It writes into dir the run of a journal, which must be uncompressed, and gives the
// warnings that its user would get. It builds steps and judges hangs afresh, as a lone recorder does.
// Samples stay as they were recorded, so a stack keeps its step and phase, and no step is marked as captured.
func Replay(from io.Reader, dir string) (warnings []string, _ error) {
	lines := json.NewDecoder(from)
	var first entry
	if err := lines.Decode(&first); err != nil || first.Start == nil {
		return nil, fmt.Errorf("the journal has no start (%v)", err)
	}
	m := first.Start.Manifest
	if _, err := (rundir.Claimant{RunID: m.RunID}).Claim(dir); err != nil {
		return nil, err
	}
	r := &replay{}
	r.job = source.NewJob(Options{HangAfter: time.Duration(first.Start.HangAfterNS), Attach: m.Attached})
	r.job.Awaited = first.Start.Awaited
	r.begin(m)
	r.writer = rundir.NewWriter(dir, m, func(string) {}) // A failure is the replay's error.
	for {
		var next entry
		switch err := lines.Decode(&next); {
		case err != nil:
			r.writer.Close(replayTimeout)
			return nil, fmt.Errorf("the journal has no end: %w", err)
		case next.Tick != nil:
			r.replayTick(next.Tick)
		case next.Look != nil:
			warnings = append(warnings, r.replayLook(next.Look)...)
		case next.End != nil:
			return warnings, r.replayEnd(next.End)
		}
	}
}

// replayTimeout is long because no job is waiting for the disk.
const replayTimeout = time.Minute

// replay is a recorder whose sources are a journal. It looks at no process, since the job's are long gone.
type replay struct {
	Recorder
	gpuUse steps.GPUSamples
	// suspects says that a recorder would be reading the others' manifests.
	suspects bool
}

func (r *replay) replayTick(tick *journalTick) {
	r.job.Places, r.job.IsOver = tick.Places, tick.IsLast
	for _, e := range tick.Events {
		r.addEvent(e)
	}
	rows := r.takeSteps()
	rows.Append(tick.Samples)
	r.gpuUse.Attach(rows, func(pid int32) []string { return tick.Cards[pid] })
	r.writer.AddOrWait(rows)
}

func (r *replay) replayLook(look *hangLook) (warning []string) {
	r.observe(look)
	if r.suspects && !look.AwaitsPeers {
		warning, r.suspects = r.hangs.watcher.Judge(look.Stacks, nil), false
	}
	r.suspects = r.suspects || r.job.HangAfter >= 0 && r.hangs.watcher.Suspects()
	return warning
}

func (r *replay) replayEnd(end *journalEnd) error {
	m := end.Manifest
	end.Facts.TookStep, r.job.Processes = r.job.TookStep, m.Processes
	r.observeEnd(end.Now, end.Succeeded)
	r.describeSteps(&m, end.Facts)
	r.describeHangs(&m)
	r.memory.Describe(&m, r.job.Places)
	r.writer.SetManifest(m)
	r.writer.Close(replayTimeout)
	return r.writer.Err()
}
