package tracer

import (
	"cmp"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/captures"
	"github.com/gpuprof/gpuprof/tracer/internal/cardmemory"
	"github.com/gpuprof/gpuprof/tracer/internal/exits"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/owner"
	"github.com/gpuprof/gpuprof/tracer/internal/hang"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/marks"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks/sampler"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	// diskTimeout is how long the end of a run waits for a stalled file system.
	diskTimeout = 4 * time.Second
	// The job's start waits so long for the node's files, and for the run's own.
	inventoryTimeout, firstFilesTimeout = 250 * time.Millisecond, 2 * time.Second
)

// ServeStacks is the body of the process that Options.StartStackSampler starts. It returns when the line closes.
func ServeStacks(conn *wire.Conn) { sampler.Serve(conn) }

// sources lists every source, in any order.
var sources = []source.Starter{
	exits.NewSource,
	probes.NewSource,
	marks.NewSource,
	stacks.NewSource,
	captures.NewSource,
	gpu.NewSource,
	host.NewSource,
}

// Recorder records one job on one node.
type Recorder struct {
	job      *source.Job
	manifest trace.Manifest
	hardware hardware.Node
	claimed  rundir.Claimed

	sources []source.Source
	writer  *rundir.Writer
	hangs   hangs
	memory  *cardmemory.Watcher
	// journal is nil unless the options ask for one.
	journal *journal
	// copiers are the processes that may be reading the run directory.
	copiers map[int32]bool

	stop, done chan struct{}
}

// sourceOf finds the source of a type, for the hang watcher and the journal.
func sourceOf[T any](r *Recorder) T {
	return r.sources[slices.IndexFunc(r.sources, func(s source.Source) bool { _, is := s.(T); return is })].(T)
}

// Start starts recording. If it fails, it has changed nothing, and the error is
// one line with a cause and a remedy.
func Start(opts Options) (*Recorder, error) {
	opts, err := opts.WithDefaults()
	if err != nil {
		return nil, err
	}
	job := source.NewJob(opts)
	job.Shared = opts.RunID != "" || opts.Placement.Job != ""
	job.RunID = cmp.Or(opts.RunID, opts.Placement.NewRunID, randomName(12))
	job.Helper.Name = "the helper"
	if opts.StartHelper != nil {
		job.Helper.Start = func() (*wire.Conn, error) { return opts.StartHelper(job.Dir) }
	}
	r := &Recorder{job: job, copiers: map[int32]bool{}, stop: make(chan struct{}), done: make(chan struct{})}
	if err := r.findJob(); err != nil {
		return nil, err
	}
	notice, err := r.claimDir()
	if err == nil {
		r.begin(newManifest(job.Options))
		r.hardware = hardware.Read("/", job.Dir, inventoryTimeout)
		err = r.startSources()
	}
	if err != nil {
		r.closeSources(bpf.Now())
		job.RemoveScratch()
		r.claimed.Release()
		r.Close()
		return nil, err
	}
	if notice != "" {
		opts.Warn(notice)
	}
	slog.Debug("recording", "dir", job.Dir, "run_id", job.RunID, "recorder", job.Recorder)
	r.startJournal()
	r.writer = rundir.NewWriter(job.Dir, r.describe(), opts.Warn)
	r.writer.MaxBytes = opts.MaxBytes
	r.writer.Begin(opts.Feed, firstFilesTimeout)
	go r.run()
	return r, nil
}

// begin starts what a replay has too: the step builder and the watchers.
func (r *Recorder) begin(m trace.Manifest) {
	job := r.job
	r.manifest, job.Origin, job.Recorder = m, trace.Origin{RunID: m.RunID, Host: m.Host}, m.Recorder
	job.Epoch = m.StartedAt.Add(-time.Duration(m.StartedMonotonicNS))
	job.Builder = steps.NewBuilder(job.Origin, job.Epoch)
	r.memory = cardmemory.NewWatcher(job.Builder, job.Epoch)
	r.hangs.watcher = hang.Watcher{Timeout: max(job.HangAfter, 0), IsAttached: job.Attach && !job.Awaited}
}

func (r *Recorder) startSources() error {
	if err := r.job.SetUp(); err != nil {
		return err
	}
	for _, start := range sources {
		started, err := start(r.job)
		if err != nil {
			return err
		}
		r.sources = append(r.sources, started)
	}
	return nil
}

func (r *Recorder) closeSources(now int64) {
	r.job.Tree.Close()
	for _, s := range r.sources {
		s.Close(now)
	}
	r.job.IsOver = true
}

func (r *Recorder) findJob() (err error) {
	switch job, pid := r.job, int32(r.job.PID); {
	case job.Awaited:
		job.Tree, job.Command = tree.Await(job.Await, job.Except, job.AwaitAmong, job.AwaitVariable), []string{}
	case job.Attach:
		if job.Tree, pid, err = tree.Attach(pid, job.Cgroup); err == nil {
			job.PID, job.Command = int(pid), tree.Command(pid)
		}
	default:
		if err = tree.CheckTarget(pid); err == nil {
			job.Tree = tree.Follow(job.PID, job.Wake)
		} else if errors.Is(err, tree.ErrNoProcess) {
			// A first process that a signal has killed already is no reason to refuse: that is the job's end.
			job.Tree, err = &tree.Follower{}, nil
		}
	}
	return err
}

// Environment gives the variables to set for the job, as NAME=VALUE.
func (r *Recorder) Environment() []string { return r.job.Variables() }

// Dir is where the run is written, which may be one of the fallbacks.
func (r *Recorder) Dir() string { return r.job.Dir }

func randomName(length int) string { return strings.ToLower(rand.Text()[:length]) }

// Stop writes what is left, and returns the manifest as it ended. exit is nil if the job's end was not seen,
// and exitCode is as in trace.Job. Probes may still be detaching.
func (r *Recorder) Stop(exit *trace.Exit, exitCode *string) trace.Manifest {
	close(r.stop)
	<-r.done
	now := bpf.Now()
	r.job.Follow(now, r.change)
	r.closeSources(now)
	r.collect(now)
	r.job.RemoveScratch()
	succeeded := r.hasSucceeded(exit)
	r.observeEnd(now, succeeded)
	r.manifest.Exit = exit
	if r.job.Job != nil {
		ended := *r.job.Job
		ended.ExitCode = exitCode
		r.job.Job = &ended
	}
	if r.job.Snapshot != nil {
		r.writer.Snapshot = r.job.Snapshot()
	}
	r.endJournal(now, succeeded)
	r.writer.SetManifest(r.describe())
	return r.writer.Close(diskTimeout)
}

// WriteReport saves the run's report, after Stop. That of an earlier attempt is kept under another name.
func (r *Recorder) WriteReport(text []byte) {
	host.AwaitAtMost(diskTimeout, func() {
		if earlier := r.peers().EarlierAttempts; earlier > 0 {
			r.writer.KeepReport(earlier)
		}
		r.writer.WriteReport(text)
	})
}

// ClaimReport, after Stop, is true for one of the recorders that have each found so many of the run's closed.
func (r *Recorder) ClaimReport(closed int) bool { return rundir.ClaimReport(r.job.Dir, closed) }

// Discard removes what was written, after Stop, for a job that never started.
func (r *Recorder) Discard() {
	r.writer.Remove()
	r.claimed.Release()
}

// Close, after Stop, waits for the probes to detach. That can take seconds, so
// nothing that the user waits for should follow it.
func (r *Recorder) Close() {
	r.job.Helper.Close()
	r.job.Cleanup.Wait()
	if r.job.EBPF != nil {
		r.job.EBPF.Close()
	}
}

// Options says what to record, and where.
type Options = source.Options

// Placement says what to do if a run's directory cannot be used.
type Placement = source.Placement

// GPUNumbering is what is known of how Slurm numbers a node's cards.
type GPUNumbering = owner.Numbering

// Outcome is how a scheduler says that a job ended, which it settles only after the job's recorders have.
type Outcome = rundir.Outcome

// AddOutcome puts that in the run in dir, and then saves the text that report gives.
func AddOutcome(dir string, outcome Outcome, report func() ([]byte, error)) error {
	return rundir.AddOutcome(dir, outcome, report)
}

// IsExporterAddress says whether Start would take a value of Options.DCGMExporter.
func IsExporterAddress(text string) bool {
	_, err := dcgm.ParseURL(text)
	return err == nil
}
