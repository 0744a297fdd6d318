package captures

import (
	"context"
	"os"

	"github.com/gpuprof/gpuprof/tracer/internal/helper"
)

// batchesAhead bounds the rows that wait for a tick.
const batchesAhead = 4

// reader has the helper read traces, one at a time, off the recorder's goroutine.
type reader struct {
	traces  chan toRead
	batches chan batch
}

type toRead struct {
	part *part
	helper.TracePage
}

type batch struct {
	part *part
	helper.TraceRows
}

func startReader(ctx context.Context, client *helper.Client) reader {
	r := reader{make(chan toRead, maxParts), make(chan batch, batchesAhead)}
	go func() {
		for {
			select {
			case next := <-r.traces:
				r.read(ctx, client, next)
			case <-ctx.Done():
				return
			}
		}
	}()
	return r
}

func (r reader) read(ctx context.Context, client *helper.Client, next toRead) {
	defer func() { _ = os.Remove(string(next.Path)) }()
	for isLast := false; !isLast; next.Batch++ {
		rows := client.ReadTrace(ctx, next.TracePage)
		isLast = rows.IsLast
		select {
		case r.batches <- batch{next.part, rows}:
		case <-ctx.Done():
			return
		}
	}
}
