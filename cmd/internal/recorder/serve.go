//go:build linux && cgo

package recorder

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/finalreport"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

var errOwnUse = errors.New("this command is for gpuprof's own use; use `gpuprof run`")

// Serve is the recorder's process. It ends when its launcher says so, or is gone.
func Serve() error {
	// File capabilities close a process's /proc files even to itself, and cilium/ebpf reads one
	// as it loads. Meanwhile the capabilities themselves keep the user's debugger out.
	wasDumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
	becomeHelper()
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	syscall.CloseOnExec(memoryFD)
	closeInherited()
	line, err := wire.Open(os.NewFile(lineFD, "launcher"))
	if err != nil {
		return errOwnUse
	}
	// A launcher that has gone shows in Receive.
	reply := func(reply protocol.Reply) { _ = line.Send(reply) }

	var request protocol.Request
	if err := line.Receive(&request); errors.Is(err, io.EOF) {
		return nil // The launcher went before it asked for anything.
	} else if err != nil || request.Version != protocol.Version {
		return errors.New("it is from another release of gpuprof, so an administrator must renew it")
	}
	for _, variable := range request.Environment {
		// Any other might steer the C library of a process that has capabilities.
		if name, value, _ := strings.Cut(variable, "="); name == "TMPDIR" {
			_ = os.Setenv(name, value)
		}
	}
	if request.Verbose {
		startDebugLog(reply, request)
	}
	summary := report.New()
	opts := optionsFor(request, summary, reply)
	var end protocol.Ending
	var exitCode atomic.Pointer[string]
	opts.ExitCode = exitCode.Load
	recorder, err := tracer.Start(opts)
	if err != nil {
		if request.Detached {
			opts.Warn("not recording: " + err.Error())
		}
		reply(protocol.Reply{Refusal: err.Error()})
		return nil
	}
	defer recorder.Close()
	if wasDumpable != 1 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}
	request.Dir = recorder.Dir()
	reply(protocol.Reply{Dir: request.Dir, Variables: recorder.Environment()})
	go func() {
		<-recorder.Over()
		reply(protocol.Reply{Over: true})
	}()

	if request.Detached {
		go func() {
			// Its keeper may die before the job does.
			var told protocol.Ending
			if line.Receive(&told) == nil {
				exitCode.Store(told.ExitCode)
				terminated <- syscall.SIGTERM
			}
		}()
		awaitEnd(terminated, request.MaxMemoryBytes, opts.Warn)
	} else {
		_ = line.Receive(&end) // A launcher that has gone leaves the job's end unseen.
	}
	manifest := recorder.Stop(end.Exit)
	if end.NeverStarted {
		recorder.Discard()
		reply(protocol.Reply{})
		return nil
	}
	summary.AddManifest(manifest)
	files := &finalreport.Reporter{Dir: request.Dir, KeepsJSON: request.WantsStatus}
	files.Name, files.MaxStarts = "the reporter", 1
	files.Start = func() (*wire.Conn, error) {
		return startHelper(protocol.ReporterCommand, request.MaxMemoryBytes, request.Dir)
	}
	defer files.Close()
	ending := finalreport.Ending{
		Recorder: recorder, Files: files, Dir: request.Dir, Own: summary, Self: manifest,
		Tasks: request.Tasks, Detached: request.Detached,
	}
	if !request.WantsStatus {
		reply(protocol.Reply{Report: ending.Conclude()})
		return nil
	}
	// This may be killed before it has read the other nodes' files.
	status := statusOf(summary, request)
	reply(protocol.Reply{Status: &status})
	text := ending.Conclude()
	if whole := files.Last; whole.JSON != nil {
		status.Whole, status.Text = whole.JSON, whole.Text
		reply(protocol.Reply{Status: &status})
	}
	reply(protocol.Reply{Report: text})
	return nil
}

func optionsFor(request protocol.Request, summary *report.Summary, reply func(protocol.Reply)) tracer.Options {
	opts := request.Options
	opts.OnRows, opts.Snapshot, opts.Feed = summary.Add, summary.Snapshot, summary.Feed
	if request.WantsStatus {
		opts.Feed = feedWithStatus(summary, request, reply)
	}
	opts.StartGPUSampler = func() (*wire.Conn, error) { return startGPUSampler(request) }
	opts.StartStackSampler = func() (*wire.Conn, error) {
		return startHelper(protocol.StacksCommand, request.MaxMemoryBytes, "/")
	}
	opts.StartHelper = func(dir string) (*wire.Conn, error) {
		return startHelper(protocol.HelperCommand, request.MaxMemoryBytes, dir)
	}
	if !request.Attach {
		opts.OpenMemory = memoryOpener(os.NewFile(memoryFD, "launcher"))
	}
	opts.Warn = func(warning string) {
		if request.Detached {
			Log(os.Stderr, request.RunID, warning)
		} else {
			reply(protocol.Reply{Warning: warning})
		}
	}
	return opts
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

func becomeHelper() {
	// A scheduler signals every process of a job. These are meant for the job,
	// whose end then ends the helpers, with the report written.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGPIPE, syscall.SIGABRT)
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
