package captures

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	maxTraceMiB = 1024
	// batchesAhead bounds the rows that wait for a tick.
	batchesAhead = 4
)

// traceFile is one that a hook has left.
type traceFile struct {
	part *part
	Path string
	// Place has no Epoch. Began, when the first step started, gives it, since a trace has a clock of its own.
	Place devicetime.Place
	Began time.Time
}

// batch is some of a trace's rows. The last has its Summary, or else a Problem.
type batch struct {
	part    *part
	Rows    trace.Rows
	Summary *devicetime.Summary
	Problem string
}

var traceTask = wire.NewStream("trace", func(file traceFile, send func(batch) error) {
	defer debug.FreeOSMemory() // The helper may then be idle for days.
	read, err := parseTrace(file.Path)
	if err != nil {
		_ = send(batch{Problem: "its trace could not be read: " + layout.Cause(err).Error()})
		return
	}
	analysis := devicetime.Analyse(read)
	file.Place.Epoch = file.Began.Add(-time.Duration(analysis.Within.Start))
	for n := range analysis.Batches() {
		if send(batch{Rows: analysis.CaptureRows(file.Place, n)}) != nil {
			return
		}
	}
	_ = send(batch{Summary: new(analysis.Summarise(file.Place))})
})

func parseTrace(path string) (*kineto.Trace, error) {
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

// readTraces has the helper read them, one at a time, off the recorder's goroutine.
func (s *captures) readTraces(ctx context.Context) {
	for {
		select {
		case file := <-s.traces:
			s.readTrace(ctx, file)
		case <-ctx.Done():
			return
		}
	}
}

func (s *captures) readTrace(ctx context.Context, file traceFile) {
	defer func() { _ = os.Remove(file.Path) }()
	deliver := func(b batch) (more bool) {
		b.part = file.part
		return send(ctx, s.batches, b) && b.Summary == nil && b.Problem == ""
	}
	if traceTask.Stream(ctx, &s.job.Helper, file, deliver) != nil {
		deliver(batch{Problem: "the process that read its trace ended"})
	}
}
