package tracer

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// stepSource makes rows of the events of the sources before it.
type stepSource struct {
	job     *source.Job
	builder *steps.Builder
	// events are those since the journal last took them, if it keepsEvents.
	keepsEvents bool
	events      []event.Event
}

func newStepSource(job *source.Job) *stepSource {
	builder := steps.NewBuilder(job.Origin, job.Epoch)
	job.MarksOf = builder.MarksOf
	return &stepSource{job: job, builder: builder}
}

func (r *Recorder) startSteps(job *source.Job) (source.Source, error) {
	r.steps = newStepSource(job)
	return r.steps, nil
}

func (*stepSource) Environment() []string { return nil }
func (*stepSource) Change(tree.Change)    {}
func (*stepSource) Close(int64)           {}

func (s *stepSource) Collect(now int64, rows *trace.Rows) {
	if s.job.Has(source.RecordingOver) {
		s.job.Events.Drain(s.add)
		s.builder.Finish()
	} else {
		s.job.Events.Release(now, s.add)
	}
	s.take(rows)
	for i := range rows.Steps {
		s.job.NoteStep(rows.Steps[i].PID)
		if rows.Steps[i].DeviceOtherNS != nil {
			s.job.Note(source.TimedOnDevice)
		}
	}
}

func (s *stepSource) add(e event.Event) {
	if s.keepsEvents {
		kept := e
		if e.Calls != nil { // The builder adds to the row that it is given.
			call := *e.Calls
			call.LatencyNS, call.LatencyCount = slices.Clone(call.LatencyNS), slices.Clone(call.LatencyCount)
			kept.Calls = &call
		}
		s.events = append(s.events, kept)
	}
	s.builder.Add(e)
}

func (s *stepSource) take(rows *trace.Rows) {
	built := s.builder.Take()
	rows.Steps, rows.Spans, rows.Calls, rows.Metrics = built.Steps, built.Spans, built.Calls, built.Metrics
	for i := range rows.Steps {
		step := &rows.Steps[i]
		place := s.job.Places[step.PID]
		step.WorldSize, step.Restart = place.WorldSize, place.Restart
	}
}

func (s *stepSource) Describe(m *trace.Manifest) {
	built := s.builder.Stats()
	m.Losses["broken_steps"] = built.BrokenSteps
	m.Losses["spans_dropped"] = built.DroppedSpans
	m.Losses["marks_unpaired"] += built.UnpairedMarks
	explained := source.Lacks(m, source.Steps) || source.Lacks(m, "step_symbol")
	if n := built.UnfinishedBatches; n > 0 && !explained && !s.job.Has(source.TookStep) {
		source.Lack(m, source.Steps, source.StepsFigure, "the job ended in its "+humanize.Ordinal(int(n))+" micro-batch, before its first update",
			"see its log for why; if a compiled optimizer did update it, mark the step with --phase")
	} else if why, remedy := whyNoSteps(s.job); why != "" && !explained {
		source.Lack(m, source.Steps, source.StepsFigure, why, remedy)
	}
	if built.ForeignFetches > 0 && !s.job.Has(source.DataMarked) {
		source.Lack(m, "prefetch_waits", "waits for prefetched batches",
			"they were fetched on another thread, so a wait for one counts as forward",
			"name the function that waits, with --phase data=MODULE:FUNCTION")
	}
	// A process that is killed, or skips its exit handlers, always leaves one or two.
	if n := built.QueuedRows; n > 2 {
		source.Lack(m, "queued_steps", fmt.Sprintf("the last %d steps on the GPU's clock", n),
			"the job ended before its GPU had finished them", "end the script with torch.cuda.synchronize()")
	}
	if built.ForeignMarks > 0 {
		source.Lack(m, "foreign_marks", fmt.Sprintf("%d marked steps or evaluations", built.ForeignMarks),
			"they ran on another thread than the one followed", "mark them as named ranges, which any thread may have")
	}
	if built.BackgroundSaves > 0 && !s.job.Has(source.TorchHooked) && !s.job.Has(source.CheckpointMarked) {
		source.Lack(m, "async_checkpoints", "the stall for asynchronous checkpoints",
			"they were written on another thread, and staging one leaves no mark",
			"add --phase checkpoint=torch.distributed.checkpoint:async_save, or the job's own function")
	}
}

func whyNoSteps(job *source.Job) (why, remedy string) {
	torch := job.Has(source.LoadedTorch)
	switch {
	case job.Has(source.TookStep) || !job.HadProcess():
		return "", ""
	case job.Has(source.RanGpuprof):
		return "the job ran `gpuprof run`, and was not probed twice", "read the report of that run"
	case job.Has(source.RanSrun) && !torch && !job.Awaited:
		return "srun starts its tasks elsewhere, out of this gpuprof's sight",
			"put srun first: `srun gpuprof run -- python train.py`"
	case torch && job.Attached && !job.Awaited:
		return "the job finished no whole step while it was recorded", "record it for longer"
	case torch:
		return "the job loaded PyTorch and finished no step",
			"let it run through a backward pass and an update, or mark its step with --phase"
	case job.Has(source.SentMarks):
		return "the job's marks ended no step", "send a step mark after each, or use --phase step=MODULE:FUNCTION"
	}
	return "no process of the job loaded PyTorch", "for a framework other than that or JAX, use --phase, --step-symbol or marks"
}
