//go:build linux && cgo

package recorder

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/finalreport"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	s := &server{line: line, summary: report.New()}
	if err := line.Receive(&s.Request); errors.Is(err, io.EOF) {
		return nil // The launcher went before it asked for anything.
	} else if err != nil || s.Version != protocol.Version {
		return errors.New("it is from another release of gpuprof, so an administrator must renew it")
	}
	for _, variable := range s.Environment {
		// Any other might steer the C library of a process that has capabilities.
		if name, value, _ := strings.Cut(variable, "="); name == "TMPDIR" {
			_ = os.Setenv(name, value)
		}
	}
	if s.Verbose {
		s.startDebugLog()
	}
	recorder, err := tracer.Start(s.options())
	if err != nil {
		if s.Detached {
			s.warn("not recording: " + err.Error())
		}
		s.reply(protocol.Reply{Refusal: err.Error()})
		return nil
	}
	defer recorder.Close()
	if wasDumpable != 1 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}
	s.reply(protocol.Reply{Dir: recorder.Dir(), Variables: recorder.Environment()})

	var end protocol.Ending
	if s.Detached {
		end.ExitCode = s.awaitEnd(terminated)
	} else {
		_ = line.Receive(&end) // A launcher that has gone leaves the job's end unseen.
	}
	if manifest := recorder.Stop(end.Exit, end.ExitCode); end.NeverStarted {
		recorder.Discard()
		s.reply(protocol.Reply{})
	} else {
		s.conclude(recorder, manifest)
	}
	return nil
}

// server is the recorder's end of the line, with what was asked of it.
type server struct {
	protocol.Request
	line    *wire.Conn
	summary *report.Summary
}

// reply ignores a launcher that has gone, which shows in Receive.
func (s *server) reply(reply protocol.Reply) { _ = s.line.Send(reply) }

func (s *server) warn(warning string) {
	if s.Detached {
		Log(os.Stderr, s.RunID, warning)
	} else {
		s.reply(protocol.Reply{Warning: warning})
	}
}

func (s *server) starter(role, dir string) wire.Starter {
	return func() (*wire.Conn, error) { return startHelper(role, s.MaxMemoryBytes, dir) }
}

func (s *server) conclude(recorder *tracer.Recorder, manifest trace.Manifest) {
	s.summary.AddManifest(manifest)
	files := &finalreport.Reporter{Dir: recorder.Dir(), KeepsJSON: s.WantsStatus}
	files.Name, files.MaxStarts = "the reporter", 1
	files.Start = s.starter(protocol.ReporterCommand, files.Dir)
	defer files.Close()
	ending := finalreport.Ending{
		Recorder: recorder, Files: files, Dir: files.Dir, Own: s.summary, Self: manifest,
		Tasks: s.Tasks, Detached: s.Detached,
	}
	// This may be killed before it has read the other nodes' files.
	status := s.sendStatus()
	text := ending.Conclude()
	if whole := files.Last; s.WantsStatus && whole.JSON != nil {
		status.Whole, status.Text = whole.JSON, whole.Text
		s.reply(protocol.Reply{Status: &status})
	}
	s.reply(protocol.Reply{Report: text})
}

func (s *server) sendStatus() (status protocol.Status) {
	if s.WantsStatus {
		status.Own, status.Text, status.Metrics = s.summary.Status(s.Tasks != 1)
		s.reply(protocol.Reply{Status: &status})
	}
	return status
}

// statusEvery is Prometheus's usual interval.
const firstStatusAfter, statusEvery = 2 * time.Second, 15 * time.Second

func (s *server) options() tracer.Options {
	opts, began := s.Options, time.Now()
	opts.OnRows, opts.Snapshot, opts.Warn = s.summary.Add, s.summary.Snapshot, s.warn
	opts.OnOver = sync.OnceFunc(func() { s.reply(protocol.Reply{Over: true}) })
	nextStatus := began.Add(firstStatusAfter)
	// A status is sent from the recorder's loop, which is where the summary may be read.
	opts.Feed = func(m trace.Manifest, afresh bool) ([]byte, bool) {
		if now := time.Now(); s.WantsStatus && now.After(nextStatus) {
			nextStatus = now.Add(min(now.Sub(began), statusEvery))
			s.summary.AddManifest(m)
			s.sendStatus()
		}
		return s.summary.Feed(m, afresh)
	}
	opts.StartGPUSampler, opts.StartStackSampler = s.startGPUSampler, s.starter(protocol.StacksCommand, "/")
	opts.StartHelper = func(dir string) (*wire.Conn, error) { return s.starter(protocol.HelperCommand, dir)() }
	if !s.Attach {
		opts.OpenMemory = memoryOpener(os.NewFile(memoryFD, "launcher"))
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

// Log writes a line about a run. The job may have chosen some of its words.
func Log(to io.Writer, run, line string) {
	quoted := strconv.Quote(run + ": " + line)
	_, _ = fmt.Fprintln(to, time.Now().Format(time.RFC3339), quoted[1:len(quoted)-1])
}

// startDebugLog sends it to the launcher, which has the terminal, or else to standard error.
func (s *server) startDebugLog() {
	entries := make(logQueue, 1024)
	go func() {
		for entry := range entries {
			if s.Detached {
				_, _ = os.Stderr.WriteString(entry)
			} else {
				s.reply(protocol.Reply{Log: entry})
			}
		}
	}()
	log := slog.New(slog.NewTextHandler(entries, &slog.HandlerOptions{Level: slog.LevelDebug}))
	slog.SetDefault(lo.Ternary(s.Detached, log.With("run", s.RunID), log))
}

// logQueue drops entries rather than have the recorder wait for their reader.
type logQueue chan string

func (q logQueue) Write(entry []byte) (int, error) {
	select {
	case q <- string(entry):
	default:
	}
	return len(entry), nil
}
