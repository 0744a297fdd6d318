//go:build linux && cgo

package recorder

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Serve is the recorder's process. It ends when its launcher says so, or is gone.
func Serve() error {
	becomeHelper()
	syscall.CloseOnExec(lineFD)
	_ = syscall.SetNonblock(lineFD, true)
	line := os.NewFile(lineFD, "launcher")
	decoder, encoder := gob.NewDecoder(line), gob.NewEncoder(line)
	var sending sync.Mutex
	send := func(r reply) {
		sending.Lock()
		defer sending.Unlock()
		_ = encoder.Encode(r) // A launcher that has gone needs no answer.
	}

	var request Request
	if decoder.Decode(&request) != nil {
		return errors.New("this command is for gpuprof's own use; use `gpuprof run`")
	}
	summary := report.New()
	recorder, err := tracer.Start(tracer.Options{
		PID: request.PID, Command: request.Command, Dir: request.Dir, RunID: request.RunID, Probes: request.Probes, Budget: request.Budget,
		GPUs: request.GPUs, DCGMExporter: request.DCGMExporter, GPUSampler: []string{ownBinary, SamplerCommand},
		OnRows: summary.Add, Warn: func(line string) { send(reply{Warning: line}) },
	})
	if err != nil {
		send(reply{Refusal: err.Error()})
		return nil
	}
	defer recorder.Close()
	send(reply{})

	var end ending
	orphaned := decoder.Decode(&end) != nil
	manifest := recorder.Stop(end.exit())
	if end.Exit == nil && !orphaned {
		recorder.Discard()
		send(reply{})
		return nil
	}
	summary.AddManifest(manifest)
	if request.RunID != "" && manifest.Closed {
		summary = wholeRun(request.Dir, summary)
	}
	var text bytes.Buffer
	_ = summary.WriteText(&text)
	recorder.WriteReport(text.Bytes())
	if manifest.Closed {
		fmt.Fprintf(&text, "\nSaved in %s\n", request.Dir)
	}
	send(reply{Report: text.Bytes()})
	return nil
}

// wholeRun includes the other recorders of a shared directory, if there are any.
func wholeRun(dir string, own *report.Summary) *report.Summary {
	if run, err := trace.Open(dir); err == nil && len(run.Manifests) > 1 {
		if whole, err := report.Load(dir); err == nil {
			return whole
		}
	}
	return own
}

// ServeGPU is the GPU sampler's process.
func ServeGPU() error {
	becomeHelper()
	return tracer.ServeGPU(os.Stdin, os.Stdout)
}

func becomeHelper() {
	// A scheduler signals every process of a job. These are meant for the job,
	// whose end then ends the helpers, with the report written.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	// The runtime's idle and GC threads scale with the node's cores otherwise.
	runtime.GOMAXPROCS(2)
	debug.SetMemoryLimit(40 << 20) // Soft: it only makes the collector work harder.
	// Started through /proc/self/exe, it would show as "exe".
	_ = os.WriteFile("/proc/self/comm", []byte("gpuprof"), 0)
}
