package demo

import (
	"bytes"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/demo/internal/sim"
	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// captured is one rank's part in the capture, once its trace has been read.
type captured struct {
	devicetime.Summary
	pause time.Duration
}

// readTraces puts the simulated traces through the reader and the analysis that real ones get.
func (r *recorder) readTraces(rows *trace.Rows) {
	isSaved := func(t sim.Trace) bool { return t.SavedAt <= r.job.Elapsed() }
	for _, t := range r.job.Traces {
		if !isSaved(t) {
			continue
		}
		read, err := kineto.Read(bytes.NewReader(t.JSON))
		if err != nil {
			panic(err) // The simulator wrote it.
		}
		analysis := devicetime.Analyse(read)
		place := devicetime.Place{Process: t.Process, Epoch: r.start, FirstStep: t.FirstStep}
		for batch := range analysis.Batches() {
			rows.Append(analysis.CaptureRows(place, batch))
		}
		r.captures = append(r.captures, captured{analysis.Summarise(place), t.Pause})
	}
	r.job.Traces = slices.DeleteFunc(r.job.Traces, isSaved)
}

func (r *recorder) describeCaptures(m *trace.Manifest) {
	m.Losses, m.Captures = map[string]int64{}, []trace.Capture{}
	for _, part := range r.captures {
		c := trace.Capture{Trigger: pyhook.ByFlag, PauseNS: new(int64(part.pause))}
		c.StepBeforeNS, c.StepAfterNS = usualStep(r.before), usualStep(r.after)
		part.Describe(&c, m)
		m.Captures = append(m.Captures, c)
	}
}

// noteStep flags a captured one, and keeps those on either side to compare.
func (r *recorder) noteStep(step *trace.Step) {
	switch {
	case step.Kind != trace.Train:
	case sim.IsCaptured(step.Step):
		step.Profiled, r.hasCaptured = new(trace.Captured), true
	case !r.hasCaptured:
		r.before = append(r.before, step.DurationNS)
	case len(r.after) < len(r.before):
		r.after = append(r.after, step.DurationNS)
	}
}

func usualStep(durations []int64) *int64 {
	if len(durations) == 0 {
		return nil
	}
	return new(median.High(durations))
}
