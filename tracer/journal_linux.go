package tracer

import (
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/journal"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func (r *Recorder) startJournal() {
	if !r.opts.KeepJournal {
		return
	}
	r.journal, r.steps.keepsEvents = journal.NewWriter(), true
	start := journal.Start{Manifest: r.manifest, HangAfterNS: int64(r.opts.HangAfter), Awaited: r.job.Awaited}
	r.journal.Add(journal.Entry{Start: &start})
}

func (r *Recorder) journalTick(rows trace.Rows) {
	if r.journal == nil {
		return
	}
	tick := journal.Tick{
		Events: r.steps.events, Places: r.job.Places, Cards: map[int32][]string{},
		Samples: rows, IsLast: r.job.Has(source.RecordingOver),
	}
	r.steps.events = nil
	tick.Samples.Steps, tick.Samples.Spans, tick.Samples.Calls, tick.Samples.Metrics = nil, nil, nil, nil
	for _, s := range r.sources {
		if gpus, ok := s.(interface{ CardsOf(pid int32) []string }); ok {
			for _, step := range rows.Steps {
				tick.Cards[step.PID] = gpus.CardsOf(step.PID)
			}
			for _, span := range rows.Spans {
				tick.Cards[span.PID] = gpus.CardsOf(span.PID)
			}
		}
	}
	r.journal.Add(journal.Entry{Tick: &tick})
}

// endJournal hands the journal to the writer, which publishes it with the run's last files.
func (r *Recorder) endJournal(now int64, succeeded bool) {
	if r.journal == nil {
		return
	}
	others := slices.DeleteFunc(slices.Clone(r.sources), func(s source.Source) bool { return s == r.steps })
	end := journal.End{Now: now, Succeeded: succeeded, Facts: maps.Clone(r.job.Facts)}
	end.Manifest = r.describeSources(others).Redacted()
	r.journal.Add(journal.Entry{End: &end})
	var err error
	if r.writer.Journal, err = r.journal.Close(); err != nil {
		r.opts.Warn("cannot keep a journal: " + err.Error())
	}
}
