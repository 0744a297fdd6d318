package tracer

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/captures"
	"github.com/gpuprof/gpuprof/tracer/internal/exits"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/journal"
	"github.com/gpuprof/gpuprof/tracer/internal/marks"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks/sampler"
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

// Recorder records one job on one node.
type Recorder struct {
	opts     Options
	manifest trace.Manifest
	hardware hardware.Node
	claimed  rundir.Claimed

	job     *source.Job
	sources []source.Source
	steps   *stepSource
	stacks  *stacks.Source
	writer  *rundir.Writer
	hangs   hangs
	// journal is nil unless the options ask for one.
	journal *journal.Writer
	// lastCapture is the latest that the manifest on disk has been hurried for.
	lastCapture [2]int32
	// lastAnswer is the same, of `gpuprof stacks`.
	lastAnswer string
	// copiers are the processes that may be reading the run directory.
	copiers map[int32]bool

	over, stop, done chan struct{}
	ending           sync.Once
}

// starters lists every source. They start, collect and describe in this order, and close in the reverse.
// Those that make events come before the step builder.
func (r *Recorder) starters() []source.Starter {
	return []source.Starter{
		exits.NewSource,
		probes.NewSource,
		marks.NewSource,
		r.startSteps,
		r.newStackSource,
		captures.NewSource,
		gpu.NewSource,
		host.NewSource,
	}
}

func (r *Recorder) newStackSource(job *source.Job) (source.Source, error) {
	opts := stacks.Options{IsOff: r.opts.Stacks == "off", Builder: r.steps.builder, OpenMemory: r.opts.OpenMemory}
	opts.Start = r.opts.StartStackSampler
	r.stacks = stacks.New(job, opts)
	return r.stacks, nil
}

// Start starts recording. If it fails, it has changed nothing, and the error is
// one line with a cause and a remedy.
func Start(given Options) (*Recorder, error) {
	opts, err := given.withDefaults()
	if err != nil {
		return nil, err
	}
	r := &Recorder{
		opts: opts, job: source.NewJob(), copiers: map[int32]bool{},
		over: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
	}
	r.job.Shared = given.RunID != "" || given.Placement.Job != ""
	r.job.Helper = &wire.Client{Name: "the helper"}
	if opts.StartHelper != nil {
		r.job.Helper.Start = func() (*wire.Conn, error) { return opts.StartHelper(r.opts.Dir) }
	}
	if err := r.findJob(); err != nil {
		return nil, err
	}
	notice, err := r.claimDir()
	if err == nil {
		r.manifest = newManifest(r.opts)
		r.hardware = hardware.Read("/", r.opts.Dir, inventoryTimeout)
		err = r.startSources()
	}
	if err != nil {
		r.closeSources(bpf.Now())
		r.job.RemoveScratch()
		r.claimed.Release()
		r.Close()
		return nil, err
	}
	if notice != "" {
		opts.Warn(notice)
	}
	slog.Debug("recording", "dir", r.opts.Dir, "run_id", r.manifest.RunID, "recorder", r.manifest.Recorder)
	r.startWatcher()
	r.startJournal()
	r.writer = rundir.NewWriter(r.opts.Dir, r.describe(), opts.Warn)
	r.writer.MaxBytes = opts.MaxBytes
	r.writer.Begin(opts.Feed, firstFilesTimeout)
	go r.run()
	return r, nil
}

func (r *Recorder) identifyJob() {
	job, m := r.job, &r.manifest
	job.Origin, job.Recorder = trace.Origin{RunID: m.RunID, Host: m.Host}, m.Recorder
	job.Epoch = m.StartedAt.Add(-time.Duration(m.StartedMonotonicNS))
}

func (r *Recorder) startSources() error {
	job, opts := r.job, &r.opts
	r.identifyJob()
	job.PID, job.Attached, job.Awaited = int32(opts.PID), opts.Attach, opts.Await != nil
	job.Command, job.Scheduled = opts.Command, opts.Job
	job.Dir = opts.Dir
	capture, err := pyhook.ParseCapture(opts.Capture)
	if err := opts.Refuse(err); err != nil {
		return err
	}
	job.Settings = source.Settings{
		Capture: capture, DeviceTiming: opts.DeviceTiming,
		Probes: opts.Probes, StepSymbol: opts.StepSymbol, Phases: opts.Phases, Ranges: opts.Ranges, Budget: opts.Budget,
		GPUs: opts.GPUs, GPUNumbering: opts.GPUNumbering, DCGMExporter: opts.DCGMExporter,
		StartGPUSampler: opts.StartGPUSampler, HookDir: opts.HookDir, HookSpare: opts.HookSpare,
	}
	for _, start := range r.starters() {
		started, err := r.startSource(start)
		if err != nil {
			return err
		}
		r.sources = append(r.sources, started)
	}
	return nil
}

func (r *Recorder) closeSources(now int64) {
	r.job.Tree.Close()
	for _, s := range slices.Backward(r.sources) {
		s.Close(now)
	}
}

func (r *Recorder) findJob() error {
	pid := int32(r.opts.PID)
	if r.opts.Await != nil {
		r.job.Tree, r.opts.Command = tree.Await(r.opts.Await, r.opts.Except), []string{}
		r.job.Tree.AlsoAwait(r.opts.AwaitAmong, r.opts.AwaitVariable)
		return nil
	}
	if !r.opts.Attach {
		// A first process that a signal has killed already is no reason to refuse: that is the job's end.
		err := tree.CheckTarget(pid)
		if errors.Is(err, tree.ErrNoProcess) {
			r.job.Tree, err = &tree.Follower{}, nil
		} else if err == nil {
			r.job.Tree = tree.Follow(r.opts.PID, r.job.Wake)
		}
		return err
	}
	follower, pid, err := tree.Attach(pid, r.opts.Cgroup)
	if err != nil {
		return err
	}
	r.job.Tree, r.opts.PID, r.opts.Command = follower, int(pid), source.CommandOf(pid)
	return nil
}

// Environment gives the variables to set for the job, as NAME=VALUE.
func (r *Recorder) Environment() (variables []string) {
	for _, s := range r.sources {
		variables = append(variables, s.Environment()...)
	}
	return variables
}

// Dir is where the run is written, which may be one of the fallbacks.
func (r *Recorder) Dir() string { return r.opts.Dir }

// Over is closed once a job that was attached to has ended.
func (r *Recorder) Over() <-chan struct{} { return r.over }

func randomName(length int) string { return strings.ToLower(rand.Text()[:length]) }

// Stop writes what is left, and returns the manifest as it ended. exit is nil
// if the job's end was not seen. Probes may still be detaching.
func (r *Recorder) Stop(exit *trace.Exit) trace.Manifest {
	close(r.stop)
	<-r.done
	now := bpf.Now()
	r.job.Follow(now, r.change)
	r.closeSources(now)
	r.job.Note(source.RecordingOver)
	r.collect(now)
	r.job.RemoveScratch()
	r.job.CountSurvivors()
	succeeded := r.hasSucceeded(exit)
	r.observeEnd(now, succeeded)
	r.manifest.Exit = exit
	if r.opts.ExitCode != nil && r.job.Scheduled != nil {
		ended := *r.job.Scheduled
		ended.ExitCode = r.opts.ExitCode()
		r.job.Scheduled = &ended
	}
	if r.opts.Snapshot != nil {
		r.writer.Snapshot = r.opts.Snapshot()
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
func (r *Recorder) ClaimReport(closed int) bool { return rundir.ClaimReport(r.opts.Dir, closed) }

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
}
