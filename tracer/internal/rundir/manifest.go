package rundir

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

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
		tables = append(tables, t.describe())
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
