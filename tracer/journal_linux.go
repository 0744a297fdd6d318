package tracer

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/hang"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// journal keeps what a recorder's sources gave it, so that tests can replay a job. A nil one keeps nothing.
//
// It is one JSON object a line, compressed in memory. A reader leaves at zero the fields that a line lacks,
// and constants go by name, so an old journal stays readable as fields and constants are added.
type journal struct {
	data       bytes.Buffer
	compressor *gzip.Writer
	err        error
	// events are those since the last tick.
	events []event.Event
}

// entry is one line, and has one of these. Start comes first, and End last.
type entry struct {
	Start *journalStart `json:",omitzero"`
	Tick  *journalTick  `json:",omitzero"`
	Look  *hangLook     `json:",omitzero"`
	End   *journalEnd   `json:",omitzero"`
}

// journalStart is what is settled before the job runs.
type journalStart struct {
	Manifest trace.Manifest
	// HangAfterNS and Awaited are as source.Job has them.
	HangAfterNS int64
	Awaited     bool
}

// journalTick is one collection.
type journalTick struct {
	// Events are those that the step builder took, in order.
	Events []event.Event
	// Places and Cards are those of the job's processes. Cards are UUIDs.
	Places map[int32]job.Place `json:",omitempty"`
	Cards  map[int32][]string  `json:",omitempty"`
	// Samples are the rows that the step builder did not make.
	Samples trace.Rows `json:",omitzero"`
	// IsLast says that the job is over.
	IsLast bool `json:",omitzero"`
}

// hangLook is what the hang watcher was shown of the job, apart from its steps.
type hangLook struct {
	Now      int64
	UsesCUDA bool                 `json:",omitzero"`
	Signs    map[int32]hang.Signs `json:",omitempty"`
	// Usage and Stacks are read only in a stall.
	Usage  map[int32]hang.Usage `json:",omitempty"`
	Stacks []trace.StackGroup
	// AwaitsPeers says that the other recorders' manifests were still being read.
	AwaitsPeers bool `json:",omitzero"`
}

// journalEnd is how the job ended.
type journalEnd struct {
	Now       int64
	Succeeded bool
	Facts     facts
	// Manifest lacks what the step builder and the hang watcher add.
	Manifest trace.Manifest
}

func (j *journal) add(line entry) {
	if j != nil && j.err == nil {
		j.err = json.NewEncoder(j.compressor).Encode(line)
	}
}

func (j *journal) keep(e event.Event) {
	if j == nil {
		return
	}
	if e.Calls != nil { // The builder adds to the row that it is given.
		call := *e.Calls
		call.LatencyNS, call.LatencyCount = slices.Clone(call.LatencyNS), slices.Clone(call.LatencyCount)
		e.Calls = &call
	}
	j.events = append(j.events, e)
}

func (r *Recorder) startJournal() {
	if r.job.KeepJournal {
		r.journal = &journal{}
		r.journal.compressor, _ = gzip.NewWriterLevel(&r.journal.data, gzip.BestSpeed)
		r.journal.add(entry{Start: &journalStart{r.manifest, int64(r.job.HangAfter), r.job.Awaited}})
	}
}

func (r *Recorder) journalTick(built, samples trace.Rows) {
	if r.journal == nil {
		return
	}
	tick := journalTick{
		Events: r.journal.events, Places: r.job.Places, Cards: map[int32][]string{}, Samples: samples, IsLast: r.job.IsOver,
	}
	r.journal.events = nil
	gpus := sourceOf[interface{ CardsOf(pid int32) []string }](r)
	for _, step := range built.Steps {
		tick.Cards[step.PID] = gpus.CardsOf(step.PID)
	}
	for _, span := range built.Spans {
		tick.Cards[span.PID] = gpus.CardsOf(span.PID)
	}
	r.journal.add(entry{Tick: &tick})
}

// endJournal hands the journal to the writer, which publishes it with the run's last files.
func (r *Recorder) endJournal(now int64, succeeded bool) {
	if r.journal == nil {
		return
	}
	r.journal.add(entry{End: &journalEnd{now, succeeded, r.facts(), r.describeSources().Redacted()}})
	if err := cmp.Or(r.journal.err, r.journal.compressor.Close()); err != nil {
		r.job.Warn("cannot keep a journal: " + err.Error())
	} else {
		r.writer.Journal = r.journal.data.Bytes()
	}
}
