package wire

import (
	"context"
	"fmt"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// A process that is stuck in a driver may never exit, so one that is killed is awaited only briefly.
// One that has failed gets longer, since how it ended goes in the report.
const killedWait, failedWait = 20 * time.Millisecond, time.Second

// Starter starts a helper process, and gives the line to it.
type Starter func() (*Conn, error)

// Command is the Starter that spawns argv.
func Command(argv ...string) Starter {
	return func() (*Conn, error) { return Spawn(exec.Command(argv[0], argv[1:]...)) }
}

// Spawn starts a command whose standard input is the other end.
func Spawn(command *exec.Cmd) (*Conn, error) {
	conn, theirs, err := Pair()
	if err != nil {
		return nil, err
	}
	defer CloseFiles(theirs)
	// A group of its own keeps the terminal's signals from it.
	command.Stdin, command.SysProcAttr = theirs, &syscall.SysProcAttr{Setpgid: true}
	if err := command.Start(); err != nil {
		conn.Close()
		return nil, err
	}
	conn.child, conn.exited = command.Process, make(chan error, 1)
	go func() {
		conn.exited <- command.Wait()
		close(conn.exited)
	}()
	return conn, nil
}

// Client starts its helper when it first needs one, and again after that has ended. Any goroutine may use it.
type Client struct {
	// Name is what errors call the helper.
	Name  string
	Start Starter
	// MaxStarts is 0 for no limit.
	MaxStarts int

	mu     sync.Mutex
	conn   *Conn
	starts int
}

// EndedError says that a helper went away before it had answered.
type EndedError struct {
	name string
	exit error
}

func (e EndedError) Error() string {
	if e.exit == nil {
		return e.name + " exited early"
	}
	return fmt.Sprintf("%s crashed (%v)", e.name, e.exit)
}

// Use lends the line to talk. If that fails before ctx is done, the helper is ended, and the next Use starts another.
func (c *Client) Use(ctx context.Context, talk func(*Conn) error) error {
	conn, err := c.connect()
	switch {
	case err != nil:
		return err
	case talk(conn) == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return EndedError{c.Name, c.end(conn, failedWait)}
}

func (c *Client) connect() (_ *Conn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.conn != nil:
		return c.conn, nil
	case c.Start == nil:
		return nil, fmt.Errorf("%s has no command", c.Name)
	case c.starts == c.MaxStarts && c.MaxStarts > 0:
		return nil, fmt.Errorf("%s keeps ending", c.Name)
	}
	c.starts++
	if c.conn, err = c.Start(); err != nil {
		return nil, fmt.Errorf("%s did not start: %w", c.Name, err)
	}
	return c.conn, nil
}

// end says how the helper ended, if it does so in time.
func (c *Client) end(conn *Conn, wait time.Duration) (exit error) {
	c.mu.Lock()
	if c.conn == conn { // Another goroutine may have started the next already.
		c.conn = nil
	}
	c.mu.Unlock()
	conn.Close()
	if conn.child != nil {
		_ = conn.child.Kill()
		select {
		case exit = <-conn.exited:
		case <-time.After(wait):
		}
	}
	return exit
}

// Close ends the helper, if there is one. The next Use starts another.
func (c *Client) Close() {
	c.mu.Lock()
	conn := c.conn
	c.mu.Unlock()
	if conn != nil {
		_ = c.end(conn, killedWait)
	}
}
