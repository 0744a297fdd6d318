package helper

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxTraceMiB = 1024

// Plan gives a run's nth, or one that is not valid.
func (c *Client) Plan(ctx context.Context, dir string, n int32) pyhook.Plan {
	plan, _ := call[pyhook.Plan](ctx, c, "Plan", []byte(filepath.Join(dir, layout.CapturePlan(n))))
	plan.Number = n
	return plan
}

// Plan is Client.Plan.
func (*Tasks) Plan(path []byte, plan *pyhook.Plan) error {
	readJSON(string(path), plan)
	return nil
}

// Request gives the one that waits in a run directory, or an empty one.
func (c *Client) Request(ctx context.Context, dir string) pyhook.CaptureRequest {
	request, _ := call[pyhook.CaptureRequest](ctx, c, "Request", []byte(filepath.Join(dir, layout.CaptureRequest)))
	return request
}

// Request is Client.Request.
func (*Tasks) Request(path []byte, request *pyhook.CaptureRequest) error {
	readJSON(string(path), request)
	return nil
}

// readJSON leaves its value empty for a file that is still being written.
func readJSON(path string, value any) {
	if text, err := layout.Read(path, 1); err == nil {
		_ = json.Unmarshal(text, value)
	}
}

// TracePage names one batch of the rows of a hook's trace.
type TracePage struct {
	Path []byte
	// Place has no Epoch. Began, when the first step started, gives it, since a trace has a clock of its own.
	Place devicetime.Place
	Began time.Time
	Batch int
}

// TraceRows is such a batch, or else Problem says why there is none.
type TraceRows struct {
	Rows    trace.Rows
	Summary devicetime.Summary
	IsLast  bool
	Problem string
}

// ReadTrace must be asked for each batch in turn, and for one trace at a time.
func (c *Client) ReadTrace(ctx context.Context, page TracePage) TraceRows {
	rows, err := call[TraceRows](ctx, c, "ReadTrace", page)
	if err != nil {
		return TraceRows{IsLast: true, Problem: "the process that read its trace ended"}
	}
	return rows
}

// ReadTrace is Client.ReadTrace.
func (t *Tasks) ReadTrace(page TracePage, reply *TraceRows) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if page.Batch == 0 || t.analysis == nil {
		read, err := readTrace(string(page.Path))
		if err != nil {
			*reply = TraceRows{IsLast: true, Problem: "its trace could not be read: " + layout.Cause(err).Error()}
			return nil
		}
		t.analysis = devicetime.Analyse(read)
	}
	page.Place.Epoch = page.Began.Add(-time.Duration(t.analysis.Within.Start))
	reply.Rows = t.analysis.CaptureRows(page.Place, page.Batch)
	reply.Summary = t.analysis.Summarise(page.Place)
	if reply.IsLast = page.Batch+1 >= t.analysis.Batches(); reply.IsLast {
		t.analysis = nil
		debug.FreeOSMemory() // The helper may now be idle for days.
	}
	return nil
}

func readTrace(path string) (*kineto.Trace, error) {
	file, err := layout.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || info.Size() > maxTraceMiB<<20 {
		return nil, fmt.Errorf("it is over %d MiB", maxTraceMiB)
	}
	return kineto.Read(file)
}
