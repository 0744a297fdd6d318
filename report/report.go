// Package report summarises a run: rows and manifests in, a report out.
// docs/report.md says what each figure means.
//
// Start with [Load]. Gather, Snapshot, Feed and Status are for recorders, and may change.
package report

import (
	"bytes"
	"io"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates a run in memory that does not grow with its length.
// Writing a report leaves it as it was, so more may be added afterwards.
// It is not safe for concurrent use.
type Summary struct {
	inner summary.Summary
	feed  summary.FeedWriter
	cards follow.Cards
}

// New returns an empty summary.
func New() *Summary { return &Summary{} }

// Load summarises the run in dirs, which may be finished, running or killed.
// Several directories must be parts of one run; a recorder that is in more than
// one counts once. Damaged files are no error: the report names them.
func Load(dirs ...string) (*Summary, error) { return wrapped(summary.Load(dirs...)) }

// LoadAttempt is Load for one of the times that the job was started, counted from 1.
func LoadAttempt(number int, dirs ...string) (*Summary, error) {
	return wrapped(summary.LoadAttempt(number, dirs...))
}

// LoadPart is Load for one rank, unless that is nil, and for some steps, unless those are empty.
// steps is "A:B" for steps A to B-1, where either may be left out.
func LoadPart(rank *int32, steps string, dirs ...string) (*Summary, error) {
	return wrapped(summary.LoadPart(rank, steps, dirs...))
}

// Gather gives the same figures as Load does for one directory, in a time that does not
// grow with the run. It reads rows only for a recorder that left no snapshot which it can use.
func Gather(dir string) (*Summary, error) { return wrapped(summary.Gather(dir)) }

func wrapped(inner *summary.Summary, err error) (*Summary, error) {
	if err != nil {
		return nil, err
	}
	return &Summary{inner: *inner}, nil
}

// Add takes a batch of rows and keeps no reference to it. Each process's steps
// must come in time order; tables and processes may be interleaved in any way.
func (s *Summary) Add(rows trace.Rows) {
	s.inner.Add(rows)
	s.feed.Add(rows)
	s.cards.Add(rows.GPU)
}

// AddManifest takes a recorder's manifest, before or after its rows. It
// replaces any earlier one from the same recorder.
func (s *Summary) AddManifest(m trace.Manifest) { s.inner.AddManifest(m) }

// SetWorkload overrides those parts of the manifests' workload that it has.
func (s *Summary) SetWorkload(w trace.Workload) { s.inner.Workload = w }

// Snapshot gives what the rows so far have come to, for Gather.
func (s *Summary) Snapshot() []byte { return s.inner.AppendSnapshot(nil) }

// Feed is for a recorder to call about once a second. It gives what to append to the file that the live
// views read or, if whole is true, what to replace it with. afresh asks for the latter, after a failed write.
func (s *Summary) Feed(m trace.Manifest, afresh bool) (data []byte, whole bool) {
	return s.feed.Next(m, afresh, s.inner.AppendSnapshot)
}

// WriteText writes the report as plain text, at most 100 columns wide.
func (s *Summary) WriteText(w io.Writer) error {
	return sections.Of(s.inner.Figures(), sections.Screen).Write(w, "text", nil)
}

// WriteMarkdown writes the report for an issue or a CI summary.
func (s *Summary) WriteMarkdown(w io.Writer) error {
	return sections.Of(s.inner.Figures(), sections.Page).Write(w, "markdown", nil)
}

// WriteJSON writes the report as one JSON object.
func (s *Summary) WriteJSON(w io.Writer) error { return document.WriteJSON(w, s.inner.Figures()) }

// WriteHTML writes the report as one page that needs no other file.
func (s *Summary) WriteHTML(w io.Writer) error { return html.WriteReport(w, s.inner.Figures()) }

// Status gives a recorder its report so far as JSON, as text and for Prometheus. isPart says that other nodes may have more of the job.
func (s *Summary) Status(isPart bool) (asJSON, asText, asMetrics []byte) {
	r := s.inner.FiguresOfNode(isPart)
	var data, text, series bytes.Buffer
	_, _ = document.WriteJSON(&data, r), sections.Of(r, sections.Screen).Write(&text, "text", nil)
	if follow.WriteMetrics(&series, s.cards.View(r)) != nil {
		series.Reset()
	}
	return data.Bytes(), text.Bytes(), series.Bytes()
}
