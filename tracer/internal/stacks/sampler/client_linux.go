package sampler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"time"
	"unique"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// maxStarts bounds the tries at a sampler that keeps dying.
const maxStarts = 3

// Client is the recorder's end. It is for one goroutine, and may wait long.
type Client struct {
	helper     wire.Client
	openMemory func(pid int32) (*os.File, error)

	// The rest is about the sampler at the other end of conn.
	conn *wire.Conn
	// tried has the targets that have been opened, or could not be.
	tried  map[int64]bool
	stacks []*trace.Frames
}

// Order says what to do until the next.
type Order struct {
	Processes []Process
	// Period is the time between rounds of samples, or 0 for none.
	Period time.Duration
	// Dump asks for every thread's stack now.
	Dump bool
}

// NewClient takes the means to start a process that calls Serve.
// openMemory, if set, has an ancestor of the job open /proc/PID/mem, as Yama demands.
func NewClient(start wire.Starter, openMemory func(pid int32) (*os.File, error)) *Client {
	return &Client{
		helper:     wire.Client{Name: "the process that samples them", Start: start, MaxStarts: maxStarts},
		openMemory: openMemory,
	}
}

// Close ends the sampler, if there is one.
func (c *Client) Close() { c.helper.Close() }

// Exchange gives an order, and takes what the last one has brought.
func (c *Client) Exchange(order Order) Answer {
	answer := Answer{Problems: map[int64]Problem{}}
	answer.Failure = c.helper.Use(context.Background(), func(conn *wire.Conn) (err error) {
		if conn != c.conn {
			c.conn, c.tried, c.stacks = conn, nil, nil
		}
		for isAll := false; !isAll && err == nil; {
			isAll, err = c.exchange(order, &answer)
		}
		return err
	})
	return answer
}

// exchange opens as many new processes as one request can take.
func (c *Client) exchange(order Order, answer *Answer) (isAll bool, _ error) {
	asked, tried := request{Period: order.Period}, map[int64]bool{}
	var files []*os.File
	defer func() { wire.CloseFiles(files...) }()
	for _, p := range order.Processes {
		if !c.tried[p.ID] && len(files)+len(p.Images) >= wire.MaxFiles {
			continue
		}
		asked.Targets, tried[p.ID] = append(asked.Targets, p.Target), true
		if c.tried[p.ID] {
			continue
		}
		own, err := c.open(p)
		if err != nil {
			answer.Problems[p.ID] = explain(err)
			continue
		}
		asked.Added, files = append(asked.Added, p), append(files, own...)
	}
	c.tried, isAll = tried, len(tried) == len(order.Processes)
	asked.Dump = order.Dump && isAll
	var got reply
	if err := c.conn.Send(asked, files...); err != nil {
		return false, err
	}
	if err := c.conn.Receive(&got); err != nil {
		return false, err
	}
	c.take(got, answer)
	return isAll, nil
}

func (c *Client) take(got reply, answer *Answer) {
	if got.Restarts {
		c.stacks = nil
	}
	for _, frames := range got.Stacks {
		for i, f := range frames {
			frames[i].Function, frames[i].File = unique.Make(f.Function).Value(), unique.Make(f.File).Value()
		}
		c.stacks = append(c.stacks, &frames)
	}
	for _, s := range got.Samples {
		if uint(s.Stack) < uint(len(c.stacks)) && len(*c.stacks[s.Stack]) > 0 {
			s.Frames = c.stacks[s.Stack]
			answer.Samples = append(answer.Samples, s)
		}
	}
	maps.Copy(answer.Problems, got.Problems)
	answer.Torn, answer.Dumps = answer.Torn+got.Torn, got.Dumps
}

var (
	errImage    = errors.New("its Python's file could not be opened")
	errNotUsers = errors.New("it is another user's, or has closed its memory to its own")
)

func (c *Client) open(p Process) ([]*os.File, error) {
	memory, err := c.memoryOf(p.PID)
	if err != nil {
		return nil, err
	}
	files := []*os.File{memory}
	for _, m := range p.Images {
		file, err := m.Open(p.PID)
		if err != nil {
			wire.CloseFiles(files...)
			return nil, fmt.Errorf("%w: %v", errImage, layout.Cause(err))
		}
		files = append(files, file)
	}
	return files, nil
}

func (c *Client) memoryOf(pid int32) (*os.File, error) {
	if c.openMemory != nil {
		if memory, err := c.openMemory(pid); err == nil {
			return memory, nil
		}
	}
	if !tree.IsUsers(pid) {
		return nil, errNotUsers
	}
	return os.Open(fmt.Sprintf("/proc/%d/mem", pid))
}

func explain(err error) Problem {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	yama := "kernel.yama.ptrace_scope is " + strings.TrimSpace(string(scope))
	switch level := cmp.Or(strings.TrimSpace(string(scope)), "0"); {
	case errors.Is(err, errImage):
		return Problem{err.Error(), "leave the job's environment in place while it runs, or run as root"}
	case errors.Is(err, errNotUsers):
		return Problem{err.Error(), "run gpuprof as root"}
	case !errors.Is(err, fs.ErrPermission):
		return Problem{"its memory could not be opened: " + layout.Cause(err).Error(), "see that /proc is mounted, and run again"}
	case level == "0":
		return Problem{"the kernel refuses to let its memory be read", "run gpuprof as root, with CAP_SYS_PTRACE"}
	case level == "1":
		return Problem{yama + ", so only an ancestor may read its memory", "start the job with `gpuprof run`, or run gpuprof as root"}
	case level == "2":
		return Problem{yama + ", so only root may read its memory", "run gpuprof as root with no --user, or have that set to 1"}
	}
	return Problem{yama + ", so nobody may read its memory", "have that set to 1, which takes a reboot"}
}
