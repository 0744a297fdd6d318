// Package recorder is the recorder's process and its helpers', and the launcher's end of the line to it.
// The recorder holds the probes and everything else that could crash or hang, and has none of the job's descriptors.
package recorder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// answerTimeout is how long the job, or whoever waits for it, waits for the recorder.
const answerTimeout = 10 * time.Second

// Client is the launcher's end.
type Client struct {
	// Copy is a privileged copy of gpuprof to record with, or empty.
	Copy string
	Warn func(string)
	// Log, if set, is the recorder's standard error.
	Log *os.File

	dir string
	// early is how starting a recorder went, if that had to come before Start.
	early *error
	*connection
}

// Start starts a recorder, waits until it is ready, and gives the variables to
// set for the job. The error is the recorder's refusal of the request. Any other
// failure must not cost the user a job that has yet to start, so it is then a
// warning, and the Client records nothing.
func (c *Client) Start(request protocol.Request) (variables []string, err error) {
	c.dir, request.Version, request.User = request.Dir, protocol.Version, userName()
	var ready protocol.Reply
	if c.Copy != "" && c.early == nil {
		lent := request
		self, _ := os.Readlink("/proc/self")
		lent.Environment, lent.Unprivileged = os.Environ(), "/proc/"+self+"/exe"
		if ready, err = c.greet(c.spawn(c.Copy, syscall.SysProcAttr{}), lent); err != nil {
			c.Warn(fmt.Sprintf("cannot use %s: %v; going on without it, until an administrator renews it", c.Copy, err))
		}
	}
	if c.early != nil {
		ready, err = c.greet(*c.early, request)
	} else if c.connection == nil {
		ready, err = c.greet(c.spawn(ownBinary, syscall.SysProcAttr{}), request)
	}
	switch {
	case err != nil && request.Attach:
		return nil, fmt.Errorf("%w; see what `gpuprof doctor` says", err)
	case err != nil:
		c.Warn(fmt.Sprintf("%v; the job will run without being profiled", err))
	case ready.Refusal != "" && request.MustRun && !request.Attach:
		c.Warn(ready.Refusal + "; the job will run without being profiled")
		c.connection = nil
	case ready.Refusal != "":
		return nil, errors.New(ready.Refusal)
	default:
		c.dir = ready.Dir
		// Only now, since this process may have been root when it started the recorder.
		if !request.Attach {
			go serveMemory(c.memory)
		}
	}
	return ready.Variables, nil
}

// Dir is where the recorder writes, after Start.
func (c *Client) Dir() string { return c.dir }

// greet sends the request to a recorder that was spawned with no error. It leaves no connection if it fails.
func (c *Client) greet(err error, request protocol.Request) (ready protocol.Reply, _ error) {
	if err == nil {
		ready, err = c.ask(request)
	}
	if err != nil && c.connection != nil {
		_ = c.process.Kill()
		c.connection = nil
	}
	return ready, err
}

// Finish tells the recorder how the job ended, and returns the report. It does
// not wait for probes to detach.
func (c *Client) Finish(exit trace.Exit) []byte {
	if c.connection == nil {
		return nil
	}
	report, _ := c.end(protocol.Ending{Exit: &exit})
	return report
}

// Over is ready once a job that was attached to has ended, or its recorder has.
func (c *Client) Over() <-chan struct{} { return c.over }

// Detach ends the recording of a job that was attached to, and writes its report. whole is false if the recorder failed.
// It then calls meanwhile, and waits for the probes to come off.
func (c *Client) Detach(out io.Writer, meanwhile func()) (whole bool, err error) {
	report, whole := c.end(protocol.Ending{})
	_, err = out.Write(report)
	if meanwhile(); whole {
		// The job is untouched only once the probes are off, which is when the recorder ends.
		_, _ = c.process.Wait()
	}
	return whole, err
}

func (c *Client) end(how protocol.Ending) (report []byte, whole bool) {
	answer, err := c.ask(how)
	if err == nil {
		return answer.Report, true
	}
	c.Warn(fmt.Sprintf("%v; what it had written is in %s", err, c.dir))
	return c.reportFromFiles(), false
}

func (c *Client) reportFromFiles() []byte {
	// In another process, since the files may be damaged or the disk stalled.
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	select {
	case report := <-lo.Async2(exec.CommandContext(ctx, ownBinary, "report", "--format", "text", "--", c.dir).Output):
		text, _ := report.Unpack()
		return text
	case <-ctx.Done():
		return nil
	}
}

// Discard has the recorder remove its files, for a job that never started.
func (c *Client) Discard() {
	if c.connection != nil && c.dir != "" {
		_, _ = c.ask(protocol.Ending{NeverStarted: true})
	}
}
