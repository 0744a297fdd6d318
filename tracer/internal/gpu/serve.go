//go:build linux

package gpu

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// reply answers one job.
type reply struct {
	// Working is false if NVML could not start, so asking again is pointless.
	Working bool
	Driver  *string
	// Cards is how many cards the job has. NewCards says that some were only
	// just found, and have no sample yet.
	Cards    int
	NewCards bool
	Samples  []sample
	// Unmeasured replaces the list of every earlier reply.
	Unmeasured []trace.Unmeasured
}

// sample is a row that lacks its origin and its wall time.
type sample struct {
	Monotonic time.Duration
	Row       trace.GPU
}

// Serve is the main function of the sampler process: it answers each line of
// JSON on in with one on out. It returns when in closes, even if a call into
// NVML hangs, and the process must then exit.
func Serve(in io.Reader, out io.Writer) error {
	requests := make(chan job, 1)
	ended := make(chan error, 2)
	go func() { ended <- readRequests(in, requests) }()
	go func() { ended <- answerRequests(requests, out) }()
	return <-ended
}

func readRequests(in io.Reader, requests chan<- job) error {
	decoder := json.NewDecoder(in)
	for {
		var request job
		if err := decoder.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read request: %w", err)
		}
		select {
		case requests <- request:
		default: // NVML is stuck, and waiting for it would hide the end of in
		}
	}
}

func answerRequests(requests <-chan job, out io.Writer) error {
	monitor, failure := openMonitor()
	for {
		var answer reply
		if request := <-requests; failure == nil {
			answer = monitor.poll(request)
		} else {
			answer.Unmeasured = []trace.Unmeasured{explain(everything, failure)}
		}
		line, err := json.Marshal(answer)
		if err == nil {
			// The first newline ends anything that the library printed.
			_, err = fmt.Fprintf(out, "\n%s\n", line)
		}
		if err != nil {
			return fmt.Errorf("write reply: %w", err)
		}
	}
}
