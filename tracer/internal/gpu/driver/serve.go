//go:build linux

package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Serve is the main function of the sampler process: it answers each Request on
// in with Messages on out, as lines of JSON. It returns when in closes, even if
// a call into NVML hangs, and the process must then exit.
func Serve(in io.Reader, out io.Writer) error {
	requests := make(chan Request, 1)
	ended := make(chan error, 2)
	go func() { ended <- readRequests(in, requests) }()
	go func() { ended <- answerRequests(requests, out) }()
	return <-ended
}

func readRequests(in io.Reader, requests chan<- Request) error {
	decoder := json.NewDecoder(in)
	for {
		var request Request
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

func answerRequests(requests <-chan Request, out io.Writer) error {
	request := <-requests
	// A failure to write shows again with the reply.
	monitor, failure := openMonitor(request.Avoid, func(index int) { _ = send(out, Message{Touching: &index}) })
	for ; ; request = <-requests {
		var answer Reply
		if failure == nil {
			answer = monitor.answer(request)
		} else {
			answer.Failure = new(ReasonOf(failure))
		}
		if err := send(out, Message{Reply: &answer}); err != nil {
			return fmt.Errorf("write reply: %w", err)
		}
	}
}

func send(out io.Writer, message Message) error {
	line, err := json.Marshal(message)
	if err == nil {
		// The first newline ends anything that the library printed.
		_, err = fmt.Fprintf(out, "\n%s\n", line)
	}
	return err
}
