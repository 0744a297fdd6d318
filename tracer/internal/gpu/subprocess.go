//go:build linux

package gpu

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
)

var errUnanswered = driver.NewReason("NVML had not answered when the job ended", driver.CheckCard)

// subprocess is a running driver.Serve.
type subprocess struct {
	process *os.Process
	in      io.Writer
	replies chan *driver.Reply
	// touching is the index of the card that it is at work on, if any.
	touching atomic.Pointer[int]
	exited   chan struct{}
	exit     error // set before exited closes
}

func spawn(argv, env []string, keepsCapabilities bool) (*subprocess, error) {
	p, err := startProcess(argv, env, keepsCapabilities)
	if err != nil {
		return nil, fmt.Errorf("the GPU sampler did not start: %w", err)
	}
	return p, nil
}

func startProcess(argv, env []string, keepsCapabilities bool) (*subprocess, error) {
	if len(argv) == 0 {
		return nil, errors.New("no command")
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = env
	// Keep out of the way of signals from the terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	start := startWithoutCapabilities
	if keepsCapabilities {
		start = (*exec.Cmd).Start
	}
	if err := start(cmd); err != nil {
		return nil, err
	}
	p := &subprocess{process: cmd.Process, in: in, replies: make(chan *driver.Reply, 1), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		p.readMessages(out)
		p.exit = cmd.Wait()
	}()
	return p, nil
}

// NVML needs none of those that a recorder was lent. They belong to a thread.
func startWithoutCapabilities(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil && err != unix.EINVAL {
		return err
	}
	return cmd.Start()
}

func (p *subprocess) readMessages(out io.Reader) {
	lines := bufio.NewScanner(out)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		// NVIDIA's stub library prints warnings to the same stdout.
		var message driver.Message
		if len(lines.Bytes()) == 0 || json.Unmarshal(lines.Bytes(), &message) != nil {
			continue
		}
		p.touching.Store(message.Touching)
		if message.Reply != nil {
			select {
			case p.replies <- message.Reply:
			default: // nobody asked
			}
		}
	}
}

// ask sends one request and waits for its reply, as the subprocess's watchdog.
func (p *subprocess) ask(ctx context.Context, request driver.Request, timeout time.Duration) (*driver.Reply, error) {
	// A failed or blocked write shows below, as an exit or as silence.
	go func() { _ = json.NewEncoder(p.in).Encode(request) }()

	// Ticks are dropped while we are suspended, so that is not taken for a hang.
	const ticks = 10
	ticker := time.NewTicker(timeout / ticks)
	defer ticker.Stop()
	for tick := range ticks {
		select {
		case reply := <-p.replies:
			if reply.Failure != nil {
				return nil, *reply.Failure
			}
			return reply, nil
		case <-p.exited:
			return nil, died(p.exit)
		case <-ctx.Done():
			if tick > 0 {
				return nil, errUnanswered
			}
			return nil, ctx.Err()
		case <-ticker.C:
		}
	}
	return nil, driver.NewReason(fmt.Sprintf("NVML hung for %v", timeout), driver.CheckCard)
}

func died(exit error) error {
	if exit == nil {
		return driver.NewReason("the GPU sampler exited early", driver.CheckCard)
	}
	return driver.NewReason(fmt.Sprintf("the GPU sampler crashed (%v)", exit), driver.CheckCard)
}

// kill waits only briefly: a process stuck in the driver may never exit.
func (p *subprocess) kill() {
	_ = p.process.Kill()
	select {
	case <-p.exited:
	case <-time.After(20 * time.Millisecond):
	}
}
