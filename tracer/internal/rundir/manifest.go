package rundir

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// SetManifest sets what the next publication of the manifest says, but for its secrets. The feed, the reports and
// the store all take their manifest from here.
func (w *Writer) SetManifest(manifest trace.Manifest) {
	// A command may have megabytes, and comes again every second.
	if !reflect.DeepEqual(manifest.Command, w.command) {
		w.command, w.redactedCommand = slices.Clone(manifest.Command), redact.Command(manifest.Command)
	}
	manifest.Command = nil
	manifest = manifest.Redacted()
	manifest.Command = w.redactedCommand
	w.manifest.Store(&manifest)
}

// PublishSoon has the manifest published within a second, and not in its turn.
func (w *Writer) PublishSoon() { w.manifestDue.Store(true) }

// claimLate tries again for a directory that the disk had no room for.
func (w *Writer) claimLate() {
	if _, err := (Claimant{RunID: w.manifest.Load().RunID}).Claim(w.dir); err != nil {
		w.noRoom.Store(&err)
	} else {
		w.noRoom.Store(nil)
	}
}

func (w *Writer) publishManifest(last bool) trace.Manifest {
	if w.noRoom.Load() != nil {
		w.claimLate()
	}
	lost, closed := w.dropped.Load(), last
	var tables []trace.Table
	for _, t := range w.tables {
		tables = append(tables, trace.Table{Name: t.Name, Files: t.files, Rows: t.rows})
		lost += t.lost
		if last && t.unpublished > 0 {
			lost, closed = lost+t.unpublished, false
		}
	}
	manifest := w.describe(lost, closed)
	manifest.Tables = tables
	data, err := json.MarshalIndent(manifest, "", "  ")
	if err == nil {
		err = w.publish(layout.Manifest(w.recorder), append(data, '\n'))
	}
	if err != nil {
		w.check(err)
		return w.describe(lost, false)
	}
	return manifest
}

func (w *Writer) describe(lostRows int64, closed bool) trace.Manifest {
	manifest := *w.manifest.Load()
	manifest.Closed = closed
	losses := map[string]int64{"rows_not_written": lostRows, "rows_over_size_cap": w.overCap.Load()}
	maps.Copy(losses, manifest.Losses)
	manifest.Losses = losses
	if failure := w.failure.Load(); failure != nil && (lostRows > 0 || !closed) {
		manifest.Unmeasured = append(append([]trace.Unmeasured{}, manifest.Unmeasured...), trace.Unmeasured{
			ID: "files", What: "files of the run", Why: layout.Cause(*failure).Error(), Remedy: remedyFor(*failure),
		})
	}
	return manifest
}

// deadAfter is the age of a manifest whose recorder was killed. It allows for clocks that disagree.
const deadAfter = 2 * time.Minute

// OpenRunning finds a run that is being recorded, for the commands that ask its recorders for something.
// It takes a run, or the directory that holds it. It also gives the run's own directory.
func OpenRunning(dir string) (*trace.Run, string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil || trace.IsRun(dir) {
		run, err := trace.Open(dir) // It has the words for an error.
		return run, dir, err
	}
	var running []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if run, err := trace.Open(path); err == nil && slices.ContainsFunc(run.Manifests, IsRecording) {
			running = append(running, path)
		}
	}
	switch len(running) {
	case 0:
		return nil, "", fmt.Errorf("no job is being recorded in %s; name its run directory", dir)
	case 1:
		return OpenRunning(running[0])
	}
	return nil, "", fmt.Errorf("%d jobs are being recorded in %s; name one, such as %s", len(running), dir, running[0])
}

// IsRecording reports whether a manifest's recorder is still there.
func IsRecording(m trace.Manifest) bool { return !m.Closed && time.Since(m.UpdatedAt) < deadAfter }
