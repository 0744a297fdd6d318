package captures

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	lookEvery = time.Second
	// maxRereads is how often a plan is tried before its writer is taken to have died in the middle.
	maxRereads = 5
)

var (
	readPlan    = wire.NewTask("capture plan", readJSON[pyhook.Plan])
	readRequest = wire.NewTask("capture request", readJSON[pyhook.CaptureRequest])
)

// readJSON gives an empty value for a file that is still being written.
func readJSON[T any](path string) (value T) {
	if text, err := layout.Read(path, 1); err == nil {
		_ = json.Unmarshal(text, &value)
	}
	return value
}

// board is the files of the run directory through which recorders agree on plans. Any of them may propose
// the next, and the first to create its file decides. It has a goroutine, since a file system can stall.
type board struct {
	dir    string
	helper *wire.Client
	// plans has every plan in turn, those that are not valid too. A request comes again until it is answered.
	plans     chan pyhook.Plan
	requests  chan pyhook.CaptureRequest
	proposals chan pyhook.Plan

	next    int32
	rereads int
}

func startBoard(ctx context.Context, dir string, client *wire.Client) *board {
	b := &board{
		dir: dir, helper: client, next: 1,
		plans: make(chan pyhook.Plan, 1), requests: make(chan pyhook.CaptureRequest, 1), proposals: make(chan pyhook.Plan, 1),
	}
	go b.run(ctx)
	return b
}

func (b *board) run(ctx context.Context) {
	// Those that are there already were for an earlier attempt.
	for b.has(layout.CapturePlan(b.next)) {
		b.next++
	}
	send(ctx, b.plans, pyhook.Plan{Number: b.next - 1})
	for ticks := time.Tick(lookEvery); ; {
		select {
		case <-ctx.Done():
			return
		case plan := <-b.proposals:
			// A request may have been withdrawn since it was read.
			if plan.Request == "" || plan.Request == b.request(ctx).ID {
				b.post(plan)
			}
			b.readPlan(ctx)
		case <-ticks:
			b.readPlan(ctx)
			if b.has(layout.CaptureRequest) {
				offer(b.requests, b.request(ctx))
			}
		}
	}
}

func (b *board) request(ctx context.Context) pyhook.CaptureRequest {
	request, _ := readRequest.Call(ctx, b.helper, filepath.Join(b.dir, layout.CaptureRequest))
	return request
}

func (b *board) has(name string) bool {
	_, err := os.Lstat(filepath.Join(b.dir, name))
	return err == nil
}

func (b *board) readPlan(ctx context.Context) {
	if !b.has(layout.CapturePlan(b.next)) {
		return
	}
	plan, _ := readPlan.Call(ctx, b.helper, filepath.Join(b.dir, layout.CapturePlan(b.next)))
	plan.Number = b.next
	if b.rereads++; plan.IsValid() || b.rereads > maxRereads {
		b.next, b.rereads = b.next+1, 0
		send(ctx, b.plans, plan)
	}
}

// post does nothing if another recorder was first.
func (b *board) post(plan pyhook.Plan) {
	file, err := os.OpenFile(filepath.Join(b.dir, layout.CapturePlan(plan.Number)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return
	}
	_ = json.NewEncoder(file).Encode(plan)
	if file.Close() == nil && plan.Request != "" {
		_ = os.Remove(filepath.Join(b.dir, layout.CaptureRequest))
	}
}

// offer never waits.
func offer[T any](to chan<- T, value T) (isSent bool) {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// send waits, unless ctx is done.
func send[T any](ctx context.Context, to chan<- T, value T) (isSent bool) {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
