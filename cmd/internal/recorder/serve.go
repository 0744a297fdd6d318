//go:build linux && cgo

package recorder

import (
	"cmp"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/wrap/job"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Serve is the recorder's process. It ends when its launcher says so, or is gone.
func Serve() error {
	// File capabilities close a process's /proc files even to itself, and cilium/ebpf reads one
	// as it loads. Meanwhile the capabilities themselves keep the user's debugger out.
	wasDumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
	becomeHelper()
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	syscall.CloseOnExec(lineFD)
	closeInherited()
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
	if err := decoder.Decode(&request); errors.Is(err, io.EOF) {
		return nil // The launcher went before it asked for anything.
	} else if err != nil {
		return errors.New("this command is for gpuprof's own use; use `gpuprof run`")
	}
	if request.Version != protocolVersion {
		return errors.New("it is from another release of gpuprof, so an administrator must renew it")
	}
	for _, variable := range request.Environment {
		// Any other might steer the C library of a process that has capabilities.
		if name, value, _ := strings.Cut(variable, "="); name == "TMPDIR" || name == "PYTHONPATH" {
			_ = os.Setenv(name, value)
		}
	}
	summary, opts := report.New(), request.options()
	opts.OnRows, opts.Warn = summary.Add, func(line string) { send(reply{Warning: line}) }
	if request.Detached {
		opts.Warn = func(line string) { Log(os.Stderr, request.RunID, line) }
	}
	opts.Snapshot, opts.Feed = summary.Snapshot, summary.Feed
	recorder, err := tracer.Start(opts)
	if err != nil {
		if request.Detached {
			opts.Warn("not recording: " + err.Error())
		}
		send(reply{Refusal: err.Error()})
		return nil
	}
	defer recorder.Close()
	if wasDumpable != 1 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}
	request.Dir = recorder.Dir()
	send(reply{Dir: request.Dir, Variables: recorder.Environment()})
	go func() {
		<-recorder.Over()
		send(reply{Over: true})
	}()

	var end ending
	if request.Detached {
		awaitEnd(terminated, request.MaxMemoryBytes, opts.Warn)
	} else {
		_ = decoder.Decode(&end) // A launcher that has gone leaves the job's end unseen.
	}
	manifest := recorder.Stop(end.exit())
	if end.NeverStarted {
		recorder.Discard()
		send(reply{})
		return nil
	}
	summary.AddManifest(manifest)
	send(reply{Report: conclude(recorder, request, summary, manifest)})
	return nil
}

func (r Request) options() tracer.Options {
	return tracer.Options{
		PID: r.PID, Attach: r.Attach, Cgroup: r.Cgroup, Await: r.Await, Except: r.Except, Job: job.Identify(r.Scheduler), Command: r.Command,
		User: r.User, Workload: r.Workload, Dir: r.Dir, RunID: r.RunID, Placement: r.Placement, MaxBytes: r.MaxBytes, HangAfter: r.HangAfter,
		Probes: r.Probes, Budget: r.Budget, Phases: r.Phases, StepSymbol: r.StepSymbol,
		GPUs: r.GPUs, DCGMExporter: r.DCGMExporter, GPUSampler: []string{cmp.Or(r.Unprivileged, ownBinary), SamplerCommand}, GPUSamplerEnv: r.Environment,
	}
}

// closeInherited is for a recorder that was started while the launcher still held the job's descriptors.
func closeInherited() {
	self, _ := procfs.Self()
	descriptors, _ := self.FileDescriptors()
	for _, fd := range descriptors {
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); fd > lineFD && err == nil && flags == 0 {
			_ = unix.Close(int(fd))
		}
	}
}

// ServeGPU is the GPU sampler's process.
func ServeGPU() error {
	becomeHelper()
	return tracer.ServeGPU(os.Stdin, os.Stdout)
}

func becomeHelper() {
	// A scheduler signals every process of a job. These are meant for the job,
	// whose end then ends the helpers, with the report written.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE, syscall.SIGABRT)
	// Go ignores the other real-time signals, and leaves the first to the C library.
	const rtMin, ignore, maskBytes = 34, 1, 8
	action := [4]uintptr{ignore}
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, rtMin, uintptr(unsafe.Pointer(&action)), 0, maskBytes, 0, 0)
	// The runtime's idle and GC threads scale with the node's cores otherwise.
	runtime.GOMAXPROCS(2)
	debug.SetMemoryLimit(40 << 20) // Soft: it only makes the collector work harder.
	// Started through /proc/self/exe, it would show as "exe".
	_ = os.WriteFile("/proc/self/comm", []byte("gpuprof"), 0)
}
