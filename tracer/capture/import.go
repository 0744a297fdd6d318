// Package capture gets what PyTorch's profiler sees into a run: from traces that exist, or from a job that is running.
//
// It is gpuprof's own plumbing, and not meant for users.
package capture

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// diskTimeout is long because no job is waiting.
const diskTimeout = 10 * time.Minute

// ImportOptions says what to import, and where.
type ImportOptions struct {
	// Traces are files from torch.profiler, plain or gzipped, or directories of them. They must be of one job.
	Traces []string
	// Dir is the run directory to make.
	Dir string
	// Warn, if set, gets a line for each file that is left out or cut short.
	Warn func(string)
	// OnRows, if set, sees every row, and must not change it.
	OnRows func(trace.Rows)
	// Report, if set, gets the finished manifest, and returns the text of report.txt.
	Report func(trace.Manifest) []byte
}

// Import makes a run of traces. If it fails it leaves nothing behind, and the error is one line with a cause and a remedy.
func Import(ctx context.Context, opts ImportOptions) error {
	files, err := findTraces(opts.Traces)
	if err != nil {
		return err
	}
	runID := "imported-" + strings.ToLower(rand.Text()[:12])
	claimed, err := rundir.Claimant{RunID: runID}.Claim(opts.Dir)
	if err != nil {
		return err
	}
	i := &importer{ImportOptions: opts, manifest: trace.Manifest{
		FormatVersion: trace.FormatVersion, RunID: runID, Recorder: "import", Imported: true,
		Command: append([]string{"import"}, opts.Traces...),
		Sources: map[string]string{"probes": "torch.profiler"},
	}}
	if i.Warn == nil {
		i.Warn = func(string) {}
	}
	i.writer = rundir.NewWriter(opts.Dir, i.manifest, func(string) {}) // A failure is this function's error.
	// Only now, since the writer reads its copy while the importer goes on.
	i.manifest.Losses = map[string]int64{}
	err = i.readAll(ctx, files)
	i.writer.SetManifest(i.manifest)
	manifest := i.writer.Close(diskTimeout)
	if err == nil && i.writer.Err() == nil && opts.Report != nil {
		i.writer.WriteReport(opts.Report(manifest))
	}
	if failure := i.writer.Err(); err == nil && failure != nil {
		err = fmt.Errorf("cannot write to %s: %w; free space there, or name another directory with -o", opts.Dir, failure)
	}
	if err != nil {
		i.writer.Remove()
		claimed.Release()
	}
	return err
}

type importer struct {
	ImportOptions
	writer    *rundir.Writer
	manifest  trace.Manifest
	processes []*process
}

func (i *importer) readAll(ctx context.Context, files []string) error {
	var skipped []string
	for _, path := range files {
		t, err := readTrace(ctx, path)
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted, so nothing was imported")
		case errors.Is(err, kineto.ErrNoTrace) && !slices.Contains(i.Traces, path):
			skipped = append(skipped, path)
			continue
		case errors.Is(err, kineto.ErrNoTrace):
			return fmt.Errorf("cannot import %s: %w; give what export_chrome_trace or tensorboard_trace_handler wrote",
				path, err)
		case err != nil:
			return fmt.Errorf("cannot import %s: %w; name a file that you can read", path, layout.Cause(err))
		}
		if err := i.add(path, t); err != nil {
			return err
		}
	}
	if len(i.processes) == 0 {
		return fmt.Errorf("cannot import %s: %w; name a directory that has one", skipped[0], kineto.ErrNoTrace)
	}
	for _, path := range skipped {
		i.Warn(fmt.Sprintf("left out %s: %v", path, kineto.ErrNoTrace))
	}
	return nil
}

func readTrace(ctx context.Context, path string) (*kineto.Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	stop := context.AfterFunc(ctx, func() { _ = file.Close() })
	defer stop()
	slog.Debug("reading", "path", path)
	return kineto.Read(file)
}

func (i *importer) add(path string, t *kineto.Trace) error {
	analysis := devicetime.Analyse(t)
	epoch := time.Unix(0, t.BaseNS).UTC()
	from, to := epoch.Add(time.Duration(analysis.Within.Start)), epoch.Add(time.Duration(analysis.Within.End))
	p, err := i.processOf(window{path, from, to}, t, analysis.PID)
	if err != nil {
		return err
	}
	place := devicetime.Place{Process: p.Process, Capture: int32(len(p.windows) - 1), Epoch: epoch, FirstStep: p.steps}
	p.steps += analysis.Steps
	i.deliver(analysis.HostRows(place))
	for batch := range analysis.Batches() {
		i.deliver(analysis.CaptureRows(place, batch))
	}

	m := &i.manifest
	m.StartedAt, m.UpdatedAt = lo.Earliest(cmp.Or(m.StartedAt, from), from), lo.Latest(m.UpdatedAt, to)
	m.Host, m.Processes = cmp.Or(m.Host, p.Host), int64(len(i.processes))
	capture := trace.Capture{Trigger: trace.Imported}
	analysis.Summarise(place).Describe(&capture, m)
	m.Captures = append(m.Captures, capture)
	if t.Truncated {
		i.Warn(path + " is truncated, so only what it has was imported")
	}
	return nil
}

func (i *importer) deliver(rows trace.Rows) {
	i.writer.AddOrWait(rows)
	if i.OnRows != nil {
		i.OnRows(rows)
	}
}
