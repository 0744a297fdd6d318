//go:build linux && cgo

package keeper

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/slurm"
	"github.com/gpuprof/gpuprof/tracer"
)

const (
	// recorderTimeout is how long a recorder may take to finish. The epilog does not wait that long.
	recorderTimeout = 30 * time.Second
	storeTimeout    = 2 * time.Minute
	// The cgroup has room for the recorder and its reporter at their limit, and this for the rest.
	roomForHelpers = 768 << 20
)

// KeepSlurmJob is the rest of the prolog's starter. It starts the recorder, and returns once the job is over and in the store.
func KeepSlurmJob(job slurm.Job, config slurm.Config, retention time.Duration, request protocol.Request, log *os.File) error {
	runtime.GOMAXPROCS(2)
	debug.SetGCPercent(25)
	k := &Keeper{
		Store: config.Store, TextfileDir: config.TextfileDir, Retention: retention,
		Name: job.Name(), Job: slurmRow(job.UID, job.GPUs()),
		Warn: func(warning string) { recorder.Log(log, job.RunID(), warning) },
	}
	k.Job.RunDir, request.WantsStatus = request.Dir, k.WantsStatus()
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGTERM)
	signal.Ignore(syscall.SIGPIPE)
	if err := job.Keep(); err != nil {
		return err
	}
	job.PromiseHook()
	if err := leaveSlurmd(k.Name, 2*request.MaxMemoryBytes+roomForHelpers); err != nil {
		k.Warn(fmt.Sprintf("the recorder stays in slurmd's cgroup: %v; slurmd may not restart until this job has ended", err))
	}
	k.Begin()
	_ = os.Setenv("PATH", strings.Join(job.Slurmd().Path(), ":"))

	outcome := outcomeRequest{UID: job.UID, GID: job.GID}
	var recording *recorder.Client
	var pid int
	err := job.Start(func() (_ int, err error) {
		recording, pid, err = recorder.SpawnDetached(job.UID, job.GID, log)
		return pid, err
	})
	noteEnd := func() {
		job.OfferHook(nil)
		k.Job.End, k.Job.ExitCode = time.Now(), job.Ended()
	}
	if err == nil {
		recording.Begin(request)
		k.follow(recording, ended, noteEnd, func(ready protocol.Reply) {
			outcome.Dir = ready.Dir
			if k.Job.End.IsZero() {
				job.OfferHook(ready.Variables)
				releaseProlog(log)
			}
		})
		// Otherwise the epilog is to find that it ended before the job.
		if !k.Job.End.IsZero() {
			job.Forget(pid)
		}
	} else {
		k.Warn("prolog: " + err.Error())
	}
	k.DropMetrics()
	if k.Job.End.IsZero() {
		job.OfferHook(nil)
		releaseProlog(log)
		k.awaitEnd(ended)
		noteEnd()
	}
	// Slurm may take minutes to settle, and the node may be rebooted as soon as its epilog is over.
	k.noteRunning()
	_ = k.hold() // Finish tries again, and tells.
	if config.Squeue != "" && (config.Store != "" || outcome.Dir != "") {
		if err := askSlurm(config.Squeue, &k.Job); err != nil {
			k.Warn(err.Error())
		}
	}
	// A store that hangs must not hold up the run, nor the reverse.
	var finishing sync.WaitGroup
	finishing.Go(func() { k.Finish(storeTimeout) })
	if k.Job.State != nil && outcome.Dir != "" {
		outcome.Outcome = tracer.Outcome{JobID: job.ID, State: *k.Job.State, Attempt: job.Attempt(), End: k.Job.End}
		if err := outcome.send(); err != nil {
			k.Warn(err.Error())
		}
	}
	finishing.Wait()
	return nil
}

// awaitEnd keeps the row of a job with no recorder from being taken for that of a node that died.
func (k *Keeper) awaitEnd(ended <-chan os.Signal) {
	for ticks := time.Tick(rowEvery); ; {
		select {
		case <-ended:
			return
		case <-ticks:
			k.noteRunning()
		}
	}
}

// releaseProlog closes the pipe that the prolog waits on.
func releaseProlog(log *os.File) {
	if log == nil {
		log, _ = os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	}
	_ = unix.Dup3(int(log.Fd()), unix.Stderr, 0)
}

// follow returns when the recorder has gone, which may be before the job has ended.
func (k *Keeper) follow(recording *recorder.Client, ended <-chan os.Signal, noteEnd func(), onReady func(protocol.Reply)) {
	var late <-chan time.Time
	var first sync.Once
	for {
		select {
		case <-ended:
			noteEnd()
			recording.End(k.Job.ExitCode)
			// The node may be rebooted before a slow recorder has finished.
			_ = k.hold() // Finish tries again, and tells.
			ended, late = nil, time.After(recorderTimeout)
		case <-late:
			recording.Kill()
			k.Warn(fmt.Sprintf("the recorder was killed after %v; if report.txt is missing, `gpuprof report` makes it",
				recorderTimeout))
		case status := <-recording.Statuses():
			k.Take(status)
		case reply, isAlive := <-recording.Replies():
			if !isAlive {
				k.TakeLast(recording)
				return
			}
			first.Do(func() { onReady(reply) })
		}
	}
}

// TakeLast is for a recorder that has ended.
func (k *Keeper) TakeLast(recording *recorder.Client) {
	select {
	case status := <-recording.Statuses():
		k.Take(status)
	default:
	}
}
