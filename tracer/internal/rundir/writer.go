package rundir

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var tables = trace.Tables

const (
	manifestEvery                 = 10 * time.Second
	queueBatches                  = 256
	largeBatch, largeBatchesAhead = 1000, 4
	// maxHold is well short of the time after which readers take a recorder for dead.
	maxHold = 15 * time.Second
)

// Writer writes one recorder's files. All I/O happens on a goroutine of its
// own, so a stalled file system costs rows, which it counts, and never time.
type Writer struct {
	dir, recorder string
	warn          func(string)
	// firstOwner is the run that had the directory at the first write.
	firstOwner func() string

	tables []*segments
	// published is when the manifest last was, and lag is what it told its readers to allow.
	published time.Time
	lag       time.Duration

	queue      chan trace.Rows
	chunks     chan chunk
	feedBroken atomic.Bool
	begun      chan struct{}
	done       chan struct{}
	// heldUntil is a time, or nil.
	heldUntil atomic.Pointer[time.Time]
	manifest  atomic.Pointer[trace.Manifest]
	// These belong to the one goroutine that calls SetManifest.
	command, redactedCommand []string
	// Of the rows added, dropped ones found the queue full and saved ones are on disk.
	added, dropped, saved atomic.Int64
	warned                sync.Once
	failure               atomic.Pointer[error]
	final                 trace.Manifest
	// noRoom is why the directory could not be made, until it can be.
	noRoom atomic.Pointer[error]
	// MaxBytes caps the tables, if it is set before the first Add. overCap counts the rows that it cost.
	MaxBytes    int64
	manifestDue atomic.Bool
	overCap     atomic.Int64
	// Snapshot and Journal, if set before Close, are published before the manifest says that the recorder has closed.
	Snapshot, Journal []byte
}

// NewWriter starts writing into a directory that is claimed, or that the disk
// was too full to claim. warn gets one line, from any goroutine, the first
// time a write fails.
func NewWriter(dir string, manifest trace.Manifest, warn func(string)) *Writer {
	w := newWriter(dir, manifest, warn)
	go w.run()
	return w
}

func newWriter(dir string, manifest trace.Manifest, warn func(string)) *Writer {
	w := &Writer{
		dir: dir, recorder: manifest.Recorder, warn: warn,
		queue: make(chan trace.Rows, queueBatches), chunks: make(chan chunk, queueChunks),
		begun: make(chan struct{}, 1), done: make(chan struct{}),
	}
	w.SetManifest(manifest)
	w.firstOwner = sync.OnceValue(func() string { return cmp.Or(ownerOf(dir), manifest.RunID) })
	metadata := map[string]string{layout.VersionKey: strconv.Itoa(trace.FormatVersion)}
	if manifest.Simulated {
		metadata[layout.SimulatedKey] = "true"
	}
	for _, t := range tables {
		w.tables = append(w.tables, &segments{
			Table: t, tail: t.NewBuffer(metadata),
			dir: filepath.Join(dir, t.Name), recorder: w.recorder, saved: &w.saved, checkOwner: w.checkOwner,
		})
	}
	return w
}

// Begin returns once the first files, and any live feed, are in place. They then stay as they are for a
// second, for a job that starts by copying its directory. It gives up on a slow file system at the timeout.
func (w *Writer) Begin(feeder Feeder, timeout time.Duration) {
	w.Feed(feeder)
	w.chunks <- chunk{written: w.begun}
	select {
	case <-w.begun:
	case <-time.After(timeout):
	}
}

// Hold keeps the files as they are for a time from now, which may be 0. However often it is called, they
// are brought up to date every maxHold.
func (w *Writer) Hold(d time.Duration) { w.heldUntil.Store(new(time.Now().Add(d))) }

func (w *Writer) isHeld() bool {
	until := w.heldUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// Add queues rows, which the caller must not change afterwards.
func (w *Writer) Add(rows trace.Rows) {
	n := int64(rows.Len())
	if n == 0 {
		return
	}
	w.added.Add(n)
	select {
	case w.queue <- rows:
	default:
		w.dropped.Add(n)
		w.check(errors.New("the file system is not keeping up"))
	}
}

// AddOrWait is Add for a caller with no job to hold up: it waits for the disk
// rather than drop rows.
func (w *Writer) AddOrWait(rows trace.Rows) {
	// The queue is long, for a stalled disk, and would hold gigabytes of an import's batches.
	for rows.Len() >= largeBatch && len(w.queue) >= largeBatchesAhead {
		time.Sleep(time.Millisecond)
	}
	w.added.Add(int64(rows.Len()))
	w.queue <- rows
}

// Close writes what is left and returns the manifest as it ended, with the
// writer's own losses. It gives up on a stalled file system after timeout.
func (w *Writer) Close(timeout time.Duration) trace.Manifest {
	close(w.queue)
	select {
	case <-w.done:
		return w.final
	case <-time.After(timeout):
		w.check(fmt.Errorf("no answer from the file system for %v", timeout))
		return w.describe(w.added.Load()-w.saved.Load()-w.overCap.Load(), false)
	}
}

// Remove deletes the files of a closed writer.
func (w *Writer) Remove() {
	<-w.done
	for _, t := range w.tables {
		t.remove()
	}
	_ = os.Remove(filepath.Join(w.dir, layout.Manifest(w.recorder)))
	_ = os.Remove(filepath.Join(w.dir, layout.Snapshot(w.recorder)))
	_ = os.Remove(filepath.Join(w.dir, layout.Journal(w.recorder)))
}

// KeepReport copies report.txt to the name that it has for the attempts up to one, unless that has been done.
func (w *Writer) KeepReport(attempt int) {
	const maxReportMiB = 16
	name := layout.EarlierReport(attempt)
	if _, err := os.Lstat(filepath.Join(w.dir, name)); err == nil {
		return
	}
	if text, err := layout.Read(filepath.Join(w.dir, layout.Report), maxReportMiB); err == nil {
		_ = w.publish(name, []byte(redact.Report(string(text)))) // The rows can stand in for it.
	}
}

// WriteReport publishes the run's report.txt.
func (w *Writer) WriteReport(text []byte) {
	w.check(w.publish(layout.Report, text))
}

func (w *Writer) publish(name string, data []byte) error {
	if err := w.checkOwner(); err != nil {
		return err
	}
	err := publishBytes(filepath.Join(w.dir, name), w.recorder, data)
	slog.Debug("file written", "path", filepath.Join(w.dir, name), "error", err)
	return err
}

func (w *Writer) run() {
	defer close(w.done)
	if _, err := os.Stat(w.dir); err != nil {
		w.noRoom.Store(&err)
	}
	w.publishManifest(false)
	w.flush(time.Now(), atOnce)
	ticks := time.NewTicker(500 * time.Millisecond)
	defer ticks.Stop()
	w.published = time.Now()
	for {
		select {
		case rows, open := <-w.queue:
			if !open {
				_ = os.Remove(w.feedPath())
				w.flush(time.Now(), atOnce)
				if w.Snapshot != nil {
					_ = w.publish(layout.Snapshot(w.recorder), w.Snapshot) // The rows can stand in for it.
				}
				if w.Journal != nil {
					w.check(w.publish(layout.Journal(w.recorder), w.Journal))
				}
				w.final = w.publishManifest(true)
				return
			}
			w.store(rows)
		case next := <-w.chunks:
			w.writeChunk(next)
		case now := <-ticks.C:
			w.tick(now)
		}
	}
}

// tick publishes what is due.
func (w *Writer) tick(now time.Time) {
	if w.isHeld() && now.Sub(w.published) < maxHold {
		return
	}
	// A manifest that is due counts rows, which must be on the disk before it.
	isDue := w.manifestDue.Swap(false)
	for range len(w.queue) {
		w.store(<-w.queue)
	}
	switch {
	case isDue:
		w.flush(now, atOnce)
	case w.lag == 0:
		w.flush(now, eagerly)
	default:
		w.flush(now, thriftily)
	}
	if isDue || now.Sub(w.published) >= manifestEvery+w.lag && !w.manifestDue.Load() {
		w.published, w.lag = now, w.publishManifest(false).Lag()
	}
}

// store leaves the last fifth of a capped run to the tables that do not give way.
func (w *Writer) store(rows trace.Rows) {
	var size int64
	for _, t := range w.tables {
		size += t.size()
	}
	for _, t := range w.tables {
		if w.MaxBytes > 0 && (size >= w.MaxBytes || t.GivesWay && size >= w.MaxBytes/5*4) {
			w.overCap.Add(int64(t.Count(&rows)))
		} else {
			w.check(t.add(&rows))
		}
	}
}

func (w *Writer) flush(now time.Time, pace pace) {
	for _, t := range w.tables {
		w.check(t.flush(now, pace))
	}
}
