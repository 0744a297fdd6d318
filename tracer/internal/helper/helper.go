// Package helper does what a process with capabilities must not: it parses files that
// the job's user can write, and uses the network. The recorder asks, and another process answers.
package helper

import (
	"context"
	"io"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"slices"
	"sync"

	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Serve answers a Client until the line closes.
func Serve(line io.ReadWriteCloser) {
	server := rpc.NewServer()
	_ = server.Register(&Tasks{}) // It fails only for a type with no such methods.
	// JSON, since gob would turn a pointer to rank 0 into nil.
	server.ServeCodec(jsonrpc.NewServerCodec(line))
}

// Client starts its helper when it first needs one, and again if that dies. Any goroutine may use it.
type Client struct {
	// Start gives a line to a process that runs Serve. If it is nil, this process does.
	Start func() (io.ReadWriteCloser, error)

	mu      sync.Mutex
	current *rpc.Client
}

func (c *Client) connect() (*rpc.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		return c.current, nil
	}
	if c.Start == nil {
		ours, theirs := net.Pipe()
		go Serve(theirs)
		c.current = jsonrpc.NewClient(ours)
		return c.current, nil
	}
	line, err := c.Start()
	if err == nil {
		c.current = jsonrpc.NewClient(line)
	}
	return c.current, err
}

// Close ends the helper, if there is one.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		_ = c.current.Close()
	}
	c.current = nil
}

func call[Reply any](ctx context.Context, c *Client, task string, args any) (none Reply, _ error) {
	client, err := c.connect()
	if err != nil {
		return none, err
	}
	var reply Reply
	select {
	case done := <-client.Go("Tasks."+task, args, &reply, nil).Done:
		if done.Error != nil {
			c.Close() // No task gives an error, so the helper has gone.
		}
		return reply, done.Error
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Tasks has the methods that a helper runs.
type Tasks struct {
	mu sync.Mutex
	// analysis is of the trace whose batches are being asked for.
	analysis *devicetime.Analysis
}

// Seat names a recorder in a run directory.
type Seat struct {
	// Dir need not be UTF-8.
	Dir      []byte
	Recorder string
}

// Peers is what a run's manifests say around one recorder.
type Peers struct {
	// Others are the other recorders of its attempt, and EarlierAttempts counts those before that.
	Others          []trace.Manifest
	EarlierAttempts int
	// OpenDepths has the Launch.Depth of each recorder of the run that has not closed.
	OpenDepths []int
}

// Peers is empty for a run that cannot be read.
func (c *Client) Peers(dir, recorder string) Peers {
	peers, _ := call[Peers](context.Background(), c, "Peers", Seat{[]byte(dir), recorder})
	return peers
}

// Peers is Client.Peers.
func (*Tasks) Peers(seat Seat, peers *Peers) error {
	run, err := trace.Open(string(seat.Dir))
	if err != nil {
		return nil
	}
	for i, m := range run.Manifests {
		run.Manifests[i].Hardware = trace.Hardware{} // It is most of a manifest.
		if !m.Closed {
			peers.OpenDepths = append(peers.OpenDepths, m.Launch.Depth)
		}
	}
	isOwn := func(m trace.Manifest) bool { return m.Recorder == seat.Recorder }
	for earlier, attempt := range trace.Attempts(run.Manifests) {
		if slices.ContainsFunc(attempt, isOwn) {
			peers.Others, peers.EarlierAttempts = slices.DeleteFunc(attempt, isOwn), earlier
		}
	}
	return nil
}

// Scrape is dcgm.Scrape.
func (c *Client) Scrape(ctx context.Context, request dcgm.Request) (dcgm.Page, error) {
	return call[dcgm.Page](ctx, c, "Scrape", request)
}

// Scrape is Client.Scrape.
func (*Tasks) Scrape(request dcgm.Request, page *dcgm.Page) (err error) {
	*page, err = dcgm.Scrape(context.Background(), request)
	return err
}
