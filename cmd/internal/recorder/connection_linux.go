package recorder

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	ownBinary = "/proc/self/exe"
	// The recorder starts with these two sockets to its launcher.
	lineFD, memoryFD = 3, 4
)

type connection struct {
	process      *os.Process
	line, memory *wire.Conn
	replies      chan protocol.Reply
	over         chan struct{}
	statuses     chan protocol.Status
	// firstError gets the first line of the recorder's standard error, once that closes.
	firstError chan string
}

func (c *Client) spawn(binary string, attributes syscall.SysProcAttr) error {
	line, theirs, noLine := wire.Pair()
	memory, theirMemory, noMemory := wire.Pair()
	defer wire.CloseFiles(theirs, theirMemory)

	// A session of its own keeps the terminal's signals from it.
	attributes.Setsid = true
	command := &exec.Cmd{
		Path: binary, Args: []string{"gpuprof", protocol.RecorderCommand},
		ExtraFiles: []*os.File{theirs, theirMemory}, SysProcAttr: &attributes,
	}
	if binary != ownBinary {
		// glibc would take out such variables as LD_LIBRARY_PATH, and the gap hides the auxiliary vector from Go.
		command.Env = []string{}
	}
	var stderr io.Reader = strings.NewReader("")
	var err error
	if c.Log != nil {
		command.Stderr = c.Log
	} else {
		stderr, err = command.StderrPipe()
	}
	if err = cmp.Or(noLine, noMemory, err); err == nil {
		withSlack(usualSlack, func() { err = command.Start() })
	}
	if err != nil {
		return fmt.Errorf("cannot start the recorder: %w", err)
	}
	made := &connection{
		process: command.Process, line: line, memory: memory,
		replies: make(chan protocol.Reply, 2), over: make(chan struct{}, 2), firstError: make(chan string, 1),
		statuses: make(chan protocol.Status, 1),
	}
	c.connection = made
	go func() {
		words, _ := io.ReadAll(io.LimitReader(stderr, 4096))
		first, _, _ := bytes.Cut(words, []byte("\n"))
		made.firstError <- strings.TrimPrefix(string(first), "gpuprof: ")
		_, _ = io.Copy(io.Discard, stderr)
	}()
	go made.listen(c.Warn)
	return nil
}

// The stack sampler wakes far more often than the others, and sets the slack of its one timer for itself.
const usualSlack, samplerSlack = 2 * time.Millisecond, 200 * time.Millisecond

// Go's monitor thread sleeps 20 µs at a time whenever anything runs, which would be a
// third of the recorder's CPU time. Timer slack lengthens those sleeps, and only
// inheritance can give it to that thread.
func withSlack(slack time.Duration, start func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }()
	start()
}

func (c *connection) listen(warn func(string)) {
	defer close(c.replies)
	defer close(c.over)
	for {
		var next protocol.Reply
		switch err := c.line.Receive(&next); {
		case err != nil:
			return
		case next.Warning != "":
			warn(next.Warning)
		case next.Log != "":
			_, _ = os.Stderr.WriteString(next.Log)
		case next.Status != nil:
			// Only the latest matters.
			select {
			case <-c.statuses:
			default:
			}
			c.statuses <- *next.Status
		case next.Over:
			c.over <- struct{}{}
		default:
			c.replies <- next
		}
	}
}

func (c *connection) ask(message any) (protocol.Reply, error) {
	c.line.SetSendDeadline(time.Now().Add(answerTimeout))
	_ = c.line.Send(message) // A recorder that has gone shows below.
	select {
	case answer, alive := <-c.replies:
		if alive {
			return answer, nil
		}
	case <-time.After(answerTimeout):
		return protocol.Reply{}, fmt.Errorf("the recorder did not answer for %v", answerTimeout)
	}
	select {
	case words := <-c.firstError:
		if words != "" {
			return protocol.Reply{}, fmt.Errorf("the recorder died (%s)", words)
		}
	case <-time.After(time.Second):
	}
	return protocol.Reply{}, errors.New("the recorder was killed")
}

// Under Yama, as on Ubuntu, only a process's ancestors may open its memory. The recorder is none, and the
// launcher is. So the recorder sends a pid on a socket of their own, and gets back the open file if it could be.

// serveMemory is the launcher's end. It reads nothing of what it opens.
func serveMemory(conn *wire.Conn) {
	defer conn.Close()
	for pid := int32(0); conn.Receive(&pid) == nil; {
		var files []*os.File
		if memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid)); err == nil {
			files = append(files, memory)
		}
		_ = conn.Send(nil, files...) // The next Receive tells of a recorder that has gone.
		wire.CloseFiles(files...)
	}
}

// memoryOpener is the recorder's end, for one goroutine. It is nil if there is no such socket.
func memoryOpener(socket *os.File) func(pid int32) (*os.File, error) {
	conn, err := wire.Open(socket)
	if err != nil {
		return nil
	}
	return func(pid int32) (*os.File, error) {
		if err := conn.Send(pid); err != nil {
			return nil, err
		}
		return conn.ReceiveFile()
	}
}
