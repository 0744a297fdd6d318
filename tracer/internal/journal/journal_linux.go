// Package journal keeps what a recorder's sources gave it, so that tests can replay a job.
//
// A journal is one JSON object a line. A reader leaves at zero the fields that a line lacks, and constants go
// by name, so an old journal stays readable as fields and constants are added.
package journal

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/hang"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// Entry is one line, and has one of these. Start comes first, and End last.
type Entry struct {
	Start *Start `json:",omitzero"`
	Tick  *Tick  `json:",omitzero"`
	Look  *Look  `json:",omitzero"`
	End   *End   `json:",omitzero"`
}

// Start is what is settled before the job runs.
type Start struct {
	Manifest trace.Manifest
	// HangAfterNS is as tracer.Options has it, and Awaited as source.Job has it.
	HangAfterNS int64
	Awaited     bool
}

// Tick is one collection.
type Tick struct {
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

// Look is what the hang watcher was shown of the job, apart from its steps.
type Look struct {
	Now      int64
	UsesCUDA bool                 `json:",omitzero"`
	Signs    map[int32]hang.Signs `json:",omitempty"`
	// Usage and Stacks are read only in a stall.
	Usage  map[int32]hang.Usage `json:",omitempty"`
	Stacks []trace.StackGroup
	// AwaitsPeers says that the other recorders' manifests were still being read.
	AwaitsPeers bool `json:",omitzero"`
}

// End is how the job ended.
type End struct {
	Now       int64
	Succeeded bool
	Facts     map[source.Fact]bool
	// Manifest lacks what the step builder and the hang watcher add.
	Manifest trace.Manifest
}

// Writer compresses a journal in memory. A nil one keeps nothing.
type Writer struct {
	data       bytes.Buffer
	compressor *gzip.Writer
	err        error
}

// NewWriter makes an empty journal.
func NewWriter() *Writer {
	w := &Writer{}
	w.compressor, _ = gzip.NewWriterLevel(&w.data, gzip.BestSpeed)
	return w
}

// Add appends a line.
func (w *Writer) Add(entry Entry) {
	if w != nil && w.err == nil {
		w.err = json.NewEncoder(w.compressor).Encode(entry)
	}
}

// Close gives the journal as a gzip file.
func (w *Writer) Close() ([]byte, error) {
	if err := cmp.Or(w.err, w.compressor.Close()); err != nil {
		return nil, err
	}
	return w.data.Bytes(), nil
}
