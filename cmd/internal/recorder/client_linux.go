package recorder

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"golang.org/x/sys/unix"
)

// patience is how long the job, or whoever waits for it, waits for the recorder.
const patience = 10 * time.Second

// Client is the launcher's end.
type Client struct {
	dir     string
	warn    func(string)
	process *os.Process
	line    *os.File
	encoder *gob.Encoder
	replies chan reply
	// lastWords gets the first line of the recorder's standard error, once that closes.
	lastWords chan string
}

// Start starts a recorder and waits until it is ready. The error is the
// recorder's refusal of the request. Any other failure must not cost the user
// their job, so it is a warning, and the Client then records nothing.
func Start(request Request, warn func(string)) (*Client, error) {
	c := &Client{dir: request.Dir, warn: warn, replies: make(chan reply, 2), lastWords: make(chan string, 1)}
	err := c.spawn()
	var ready reply
	if err == nil {
		ready, err = c.ask(request)
	}
	if err != nil {
		warn(fmt.Sprintf("%v; the job will run without being profiled", err))
		if c.process != nil {
			_ = c.process.Kill()
		}
		return &Client{}, nil
	}
	if ready.Refusal != "" {
		return nil, errors.New(ready.Refusal)
	}
	return c, nil
}

func (c *Client) spawn() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot start the recorder: %w", err)
	}
	_ = unix.SetNonblock(ends[0], true) // Deadlines need it.
	c.line = os.NewFile(uintptr(ends[0]), "recorder")
	theirs := os.NewFile(uintptr(ends[1]), "launcher")
	defer func() { _ = theirs.Close() }()

	// A session of its own keeps the terminal's signals from it.
	command := &exec.Cmd{Path: ownBinary, Args: []string{"gpuprof", Command}, ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	stderr, err := command.StderrPipe()
	if err == nil {
		err = startWithSlack(command)
	}
	if err != nil {
		return fmt.Errorf("cannot start the recorder: %w", err)
	}
	c.process, c.encoder = command.Process, gob.NewEncoder(c.line)
	go func() {
		words, _ := io.ReadAll(io.LimitReader(stderr, 4096))
		first, _, _ := bytes.Cut(words, []byte("\n"))
		c.lastWords <- string(first)
		_, _ = io.Copy(io.Discard, stderr)
	}()
	go c.listen()
	return nil
}

// Go's monitor thread sleeps 20 µs at a time whenever anything runs, which was a
// third of the recorder's CPU time. Timer slack lengthens those sleeps, and only
// inheritance can give it to that thread.
func startWithSlack(command *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(2*time.Millisecond), 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }()
	return command.Start()
}

func (c *Client) listen() {
	defer close(c.replies)
	for decoder := gob.NewDecoder(c.line); ; {
		var next reply
		switch err := decoder.Decode(&next); {
		case err != nil:
			return
		case next.Warning != "":
			c.warn(next.Warning)
		default:
			c.replies <- next
		}
	}
}

func (c *Client) ask(message any) (reply, error) {
	_ = c.line.SetWriteDeadline(time.Now().Add(patience))
	_ = c.encoder.Encode(message) // A recorder that has gone shows below.
	select {
	case answer, alive := <-c.replies:
		if alive {
			return answer, nil
		}
	case <-time.After(patience):
		return reply{}, fmt.Errorf("the recorder did not answer for %v", patience)
	}
	select {
	case words := <-c.lastWords:
		if words != "" {
			return reply{}, fmt.Errorf("the recorder died (%s)", words)
		}
	case <-time.After(time.Second):
	}
	return reply{}, errors.New("the recorder was killed")
}

// Finish tells the recorder how the job ended, and returns the report. It does
// not wait for probes to detach.
func (c *Client) Finish(exit trace.Exit) []byte {
	if c.process == nil {
		return nil
	}
	answer, err := c.ask(endingOf(exit))
	if err == nil {
		return answer.Report
	}
	c.warn(fmt.Sprintf("%v; what it had written is in %s", err, c.dir))
	// In another process, since the files may be damaged or the disk stalled.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	reporter := exec.CommandContext(ctx, ownBinary, "report", "--format", "text", "--", c.dir)
	report := make(chan []byte, 1)
	go func() {
		text, _ := reporter.Output()
		report <- text
	}()
	select {
	case text := <-report:
		return text
	case <-ctx.Done():
		return nil
	}
}

// Discard has the recorder remove its files, for a job that never started.
func (c *Client) Discard() {
	if c.process != nil {
		_, _ = c.ask(ending{})
	}
}
