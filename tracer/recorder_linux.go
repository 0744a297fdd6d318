package tracer

import (
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/exits"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/internal/gpuuse"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/stall"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// diskPatience is how long the end of a run waits for a stalled file system.
const diskPatience = 4 * time.Second

// inventoryPatience is how long the job's start may wait for the node's files.
const inventoryPatience = 250 * time.Millisecond

// firstFilesTimeout is the same for the run's own.
const firstFilesTimeout = 2 * time.Second

// ServeGPU is the body of the process that calls NVML, which can hang or crash it.
func ServeGPU(in io.Reader, out io.Writer) error { return driver.Serve(in, out) }

// Recorder records one job on one node.
type Recorder struct {
	opts     Options
	manifest trace.Manifest
	hardware hardware.Node
	claimed  rundir.Claimed
	// shared means that other recorders may be in the run.
	shared bool

	tree *tree.Follower
	stepSources
	gpu    *gpu.Sampler
	gpuUse gpuuse.Samples
	cards  cardLocks
	// host is nil until an awaited job has a process.
	host    *host.Sampler
	hangs   hangs
	deaths  deaths
	builder *steps.Builder
	writer  *rundir.Writer

	// unread are the processes whose environment the GPU sampler has not been given, with the tries so far.
	unread  map[int32]int
	members map[int32]bool
	// trainers are the members that have made a step.
	trainers  map[int32]bool
	survivors int
	// copiers are the members that may be reading the run directory.
	copiers map[int32]bool
	// places outlast their processes, whose last rows come later.
	places                                                    map[int32]job.Place
	trained, sawTorch, sawCUDA, sawSrun, sawShell, sawWrapper bool
	stopped                                                   bool
	over                                                      chan struct{}
	ending                                                    sync.Once
	wake                                                      chan struct{}
	stop, done                                                chan struct{}
}

// Start starts recording. If it fails, it has changed nothing, and the error is
// one line with a cause and a remedy.
func Start(given Options) (*Recorder, error) {
	opts, err := given.withDefaults()
	if err != nil {
		return nil, err
	}
	r := &Recorder{
		opts: opts, shared: given.RunID != "" || given.Placement.Job != "", copiers: map[int32]bool{}, unread: map[int32]int{}, members: map[int32]bool{}, trainers: map[int32]bool{}, places: map[int32]job.Place{},
		deaths: deaths{watcher: exits.New(bpf.Now), involved: map[int32]bool{}},
		wake:   make(chan struct{}, 1), over: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
	}
	if err := r.findJob(); err != nil {
		return nil, err
	}
	notice, err := r.claimDir()
	if err != nil {
		r.tree.Close()
		return nil, err
	}
	r.manifest = newManifest(r.opts)
	origin, epoch := r.originAndEpoch()
	r.builder = steps.NewBuilder(origin, epoch)

	r.gpu, err = gpu.Start(gpu.Options{Command: opts.GPUSampler, Env: opts.GPUSamplerEnv, Unchecked: opts.Await != nil,
		Origin: origin, Epoch: epoch, GPUs: opts.GPUs, Exporter: opts.DCGMExporter})
	if err != nil {
		r.tree.Close()
		r.claimed.Release()
		return nil, err
	}
	err = r.startStepSources(probes.Options{Budget: opts.Budget, Origin: origin, Epoch: epoch, Wake: r.wake, Rank: rankOf, Allows: r.mayProbe, Emit: r.emit})
	if err != nil {
		r.claimed.Release()
		r.tree.Close()
		r.gpu.Close()
		r.removeScratch()
		r.Close()
		return nil, err
	}
	if notice != "" {
		opts.Warn(notice)
	}
	r.hardware = hardware.Read("/", r.opts.Dir, inventoryPatience)
	if opts.Await == nil {
		r.startHost(int32(r.opts.PID))
	}
	r.hangs.watcher.Patience = max(opts.HangAfter, 0)
	r.writer = rundir.NewWriter(r.opts.Dir, r.describe(), opts.Warn)
	r.writer.MaxBytes = opts.MaxBytes
	r.writer.Begin(opts.Feed, firstFilesTimeout)
	go r.run()
	return r, nil
}

func (r *Recorder) originAndEpoch() (trace.Origin, time.Time) {
	m := &r.manifest
	return trace.Origin{RunID: m.RunID, Host: m.Host}, m.StartedAt.Add(-time.Duration(m.StartedMonotonicNS))
}

func (r *Recorder) startHost(first int32) {
	origin, epoch := r.originAndEpoch()
	r.host = host.Start(host.Options{PID: first, Running: r.opts.Attach, Origin: origin, Recorder: r.manifest.Recorder, Epoch: epoch})
}

func (r *Recorder) findJob() error {
	pid := int32(r.opts.PID)
	if r.opts.Await != nil {
		r.tree, r.opts.Command = tree.Await(r.opts.Await, r.opts.Except), []string{}
		return nil
	}
	if !r.opts.Attach {
		// A first process that a signal has killed already is no reason to refuse: that is the job's end.
		err := tree.CheckTarget(pid)
		if errors.Is(err, tree.ErrNoProcess) {
			r.tree, err = &tree.Follower{}, nil
		} else if err == nil {
			r.tree = tree.Follow(r.opts.PID, r.wake)
		}
		return err
	}
	follower, pid, err := tree.Attach(pid, r.opts.Cgroup)
	if err != nil {
		return err
	}
	r.tree, r.opts.PID, r.opts.Command = follower, int(pid), commandOf(pid)
	return nil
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
	r.stopped = true
	now := bpf.Now()
	r.tree.Changes(now, r.change)
	r.tree.Close()
	r.deaths.watcher.Close()
	r.takeDeaths()
	if r.host != nil {
		r.host.Close()
	}
	var windows []trace.Window
	if r.marks != nil {
		r.marks.Read(bpf.Now)
	}
	if r.probes != nil {
		windows = r.probes.Finish(now)
	}
	if r.marks != nil {
		r.marks.Close()
	}
	r.removeScratch()
	r.builder.Finish()
	r.gpu.Close()
	r.deliver(windows)
	r.findSurvivors()
	r.cards.release(nil)
	r.hangs.watcher.Observe(now, r.progress(), false)
	if r.manifest.Exit = exit; r.opts.Snapshot != nil {
		r.writer.Snapshot = r.opts.Snapshot()
	}
	r.writer.SetManifest(r.describe())
	return r.writer.Close(diskPatience)
}

// WriteReport saves the run's report, after Stop. That of an earlier attempt is kept under another name.
func (r *Recorder) WriteReport(text []byte) {
	stall.Await(diskPatience, func() {
		if earlier, _ := attemptOf(r.opts.Dir, r.manifest.Recorder); earlier > 0 {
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
	if r.probes != nil {
		r.probes.Close()
	}
}
