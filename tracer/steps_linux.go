package tracer

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// buildSteps makes rows of the sources' events.
func (r *Recorder) buildSteps(now int64) trace.Rows {
	if r.job.IsOver {
		r.job.Events.Drain(r.addEvent)
	} else {
		r.job.Events.Release(now, r.addEvent)
	}
	return r.takeSteps()
}

func (r *Recorder) addEvent(e event.Event) {
	r.journal.keep(e)
	r.job.Builder.Add(e)
	r.memory.Add(e)
}

func (r *Recorder) takeSteps() trace.Rows {
	if r.job.IsOver {
		r.job.Builder.Finish()
	}
	rows := r.job.Builder.Take()
	for i := range rows.Steps {
		r.job.NoteStep(&rows.Steps[i])
	}
	return rows
}

// facts are what explains missing steps and phases. The keys are those of a journal.
type facts struct {
	source.Seen
	Probed           bool `json:"probed"`
	HookStandsIn     bool `json:"torch_hooked"`
	DataMarked       bool `json:"data_marked"`
	CheckpointMarked bool `json:"checkpoint_marked"`
}

func (r *Recorder) facts() facts {
	isMarked := func(phase string) bool {
		return slices.ContainsFunc(r.job.Marked, func(p pyhook.Phase) bool { return p.Name == phase })
	}
	return facts{
		Seen: r.job.Seen, Probed: r.job.EBPF != nil, HookStandsIn: r.job.HookStandsIn(),
		DataMarked: isMarked("data"), CheckpointMarked: isMarked("checkpoint") || r.job.HookAnswered,
	}
}

// describeSteps follows the sources, which may have explained already why there are none.
// Its notes go before theirs, since a report shows only the first few.
func (r *Recorder) describeSteps(m *trace.Manifest, known facts) {
	built := r.job.Builder.Stats()
	m.Losses["broken_steps"] = built.BrokenSteps
	m.Losses["spans_dropped"] = built.DroppedSpans
	m.Losses["marks_unpaired"] += built.UnpairedMarks
	isExplained := m.HasUnmeasured(source.Steps) || m.HasUnmeasured("step_symbol")
	ofSources := m.Unmeasured
	m.Unmeasured = []trace.Unmeasured{}
	if !known.TookStep && r.job.HadProcess() && !isExplained {
		m.AddUnmeasured(source.NoSteps(r.whyNoSteps(known, built.UnfinishedBatches)))
	}
	if built.ForeignFetches > 0 && !known.DataMarked {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "prefetch_waits", What: "waits for prefetched batches",
			Why:    "they were fetched on another thread, so a wait for one counts as forward",
			Remedy: "name the function that waits, with --phase data=MODULE:FUNCTION",
		})
	}
	// A process that is killed, or skips its exit handlers, always leaves one or two.
	if n := built.QueuedRows; n > 2 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "queued_steps", What: fmt.Sprintf("the last %d steps on the GPU's clock", n),
			Why:    "the job ended before its GPU had finished them",
			Remedy: "end the script with torch.cuda.synchronize()",
		})
	}
	if built.ForeignMarks > 0 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "foreign_marks", What: fmt.Sprintf("%d marked steps or evaluations", built.ForeignMarks),
			Why:    "they ran on another thread than the one followed",
			Remedy: "mark them as named ranges, which any thread may have",
		})
	}
	if built.BackgroundSaves > 0 && !known.HookStandsIn && !known.CheckpointMarked {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "async_checkpoints", What: "the stall for asynchronous checkpoints",
			Why:    "they were written on another thread, and staging one leaves no mark",
			Remedy: "add --phase checkpoint=torch.distributed.checkpoint:async_save, or the job's own function",
		})
	}
	m.AddUnmeasured(ofSources...)
}

func (r *Recorder) whyNoSteps(known facts, batches int64) (why, remedy string) {
	switch {
	case batches > 0:
		return "the job ended in its " + humanize.Ordinal(int(batches)) + " micro-batch, before its first update",
			"see its log for why; if a compiled optimizer did update it, mark the step with --phase"
	case known.RanGpuprof:
		return "the job ran `gpuprof run`, and was not probed twice", "read the report of that run"
	case known.RanSrun && !known.LoadedTorch && !r.job.Awaited:
		return "srun starts its tasks elsewhere, out of this gpuprof's sight",
			"put srun first: `srun gpuprof run -- python train.py`"
	case known.LoadedTorch && r.job.Attach && !r.job.Awaited:
		return "the job finished no whole step while it was recorded", "record it for longer"
	case known.LoadedTorch:
		return "the job loaded PyTorch and finished no step",
			"let it run through a backward pass and an update, or mark its step with --phase"
	case known.SentMarks:
		return "the job's marks ended no step", "send a step mark after each, or use --phase step=MODULE:FUNCTION"
	}
	return "no process of the job loaded PyTorch",
		"for a framework other than that or JAX, use --phase, --step-symbol or marks"
}
