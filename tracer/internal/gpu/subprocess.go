//go:build linux

package gpu

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// subprocess is a running Serve.
type subprocess struct {
	process *os.Process
	in      io.Writer
	replies chan reply
	exited  chan struct{}
	exit    error // set before exited closes
}

func spawn(argv []string) (*subprocess, error) {
	if len(argv) == 0 {
		return nil, errors.New("no command")
	}
	cmd := exec.Command(argv[0], argv[1:]...)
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
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &subprocess{process: cmd.Process, in: in, replies: make(chan reply, 1), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		p.readReplies(out)
		p.exit = cmd.Wait()
	}()
	return p, nil
}

func (p *subprocess) readReplies(out io.Reader) {
	lines := bufio.NewScanner(out)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		// NVIDIA's stub library prints warnings to the same stdout.
		var answer reply
		if json.Unmarshal(lines.Bytes(), &answer) != nil {
			continue
		}
		select {
		case p.replies <- answer:
		default: // nobody asked
		}
	}
}

// ask sends one request and waits for its reply, as the subprocess's watchdog.
func (p *subprocess) ask(ctx context.Context, request job, timeout time.Duration) (reply, error) {
	// A failed or blocked write shows below, as an exit or as silence.
	go func() { _ = json.NewEncoder(p.in).Encode(request) }()

	// Ticks are dropped while we are suspended, so that is not taken for a hang.
	const ticks = 10
	ticker := time.NewTicker(timeout / ticks)
	defer ticker.Stop()
	for tick := range ticks {
		select {
		case answer := <-p.replies:
			return answer, nil
		case <-p.exited:
			return reply{}, died(p.exit)
		case <-ctx.Done():
			if tick > 0 {
				return reply{}, errUnanswered
			}
			return reply{}, ctx.Err()
		case <-ticker.C:
		}
	}
	return reply{}, hung(timeout)
}

// kill waits only briefly: a process stuck in the driver may never exit.
func (p *subprocess) kill() {
	_ = p.process.Kill()
	select {
	case <-p.exited:
	case <-time.After(20 * time.Millisecond):
	}
}
