package tracer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/gpuuse"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// diskPatience is how long the end of a run waits for a stalled file system.
const diskPatience = 4 * time.Second

// inventoryPatience is how long the job's start may wait for the node's files.
const inventoryPatience = 250 * time.Millisecond

// Options says what to record, and where.
type Options struct {
	// PID is the job's first process. It should not have started its program yet.
	PID     int
	Command []string
	Dir     string
	// RunID lets several recorders share Dir. If it is empty, it is random.
	RunID string
	// Probes is "ebpf", "off", or "auto" for the best that works.
	Probes string
	// Budget is the fraction of any thread's time that probes may take.
	Budget float64
	// GPUs names the job's cards as --gpus does, or is empty to find them.
	GPUs string
	// DCGMExporter is the address of one, or empty.
	DCGMExporter string
	// GPUSampler is a command that calls ServeGPU on its standard input and output.
	GPUSampler []string
	// OnRows sees every row, and must not change it. Warn gets a line for the
	// user. Both are called from other goroutines.
	OnRows func(trace.Rows)
	Warn   func(string)
}

// ServeGPU is the body of the process that calls NVML, which can hang or crash it.
func ServeGPU(in io.Reader, out io.Writer) error { return gpu.Serve(in, out) }

// Recorder records one job on one node.
type Recorder struct {
	opts     Options
	manifest trace.Manifest
	hardware hardware.Node
	unclaim  func()

	tree *tree.Follower
	// probes is nil if they are off or, for the reason in noProbes, unavailable.
	probes   *probes.Source
	noProbes error
	gpu      *gpu.Sampler
	gpuUse   gpuuse.Samples
	host     *host.Sampler
	builder  *steps.Builder
	writer   *rundir.Writer

	// unread are the processes whose environment the GPU sampler has not been given.
	unread     map[int32]bool
	trained    bool
	wake       chan struct{}
	stop, done chan struct{}
}

// Start starts recording. If it fails, it has changed nothing, and the error is
// one line with a cause and a remedy.
func Start(opts Options) (*Recorder, error) {
	r := &Recorder{opts: opts, unread: map[int32]bool{}, wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{})}
	if r.opts.RunID == "" {
		r.opts.RunID = randomName(12)
	}
	r.manifest = newManifest(r.opts)
	origin := trace.Origin{RunID: r.manifest.RunID, Host: r.manifest.Host}
	epoch := r.manifest.StartedAt.Add(-time.Duration(r.manifest.StartedMonotonicNS))
	r.builder = steps.NewBuilder(origin, epoch)

	var err error
	r.gpu, err = gpu.Start(gpu.Options{Command: opts.GPUSampler, Origin: origin, Epoch: epoch, GPUs: opts.GPUs, Exporter: opts.DCGMExporter})
	if err != nil {
		return nil, err
	}
	if opts.Probes != "off" {
		r.probes, r.noProbes = probes.Start(probes.Options{Budget: opts.Budget, Origin: origin, Epoch: epoch, Wake: r.wake, Rank: rankOf, Emit: r.builder.Add})
	}
	if opts.Probes == "ebpf" && r.noProbes != nil {
		r.gpu.Close()
		why, remedy := explainNoProbes(r.noProbes)
		return nil, fmt.Errorf("--probes ebpf cannot work: %s; %s, or use --probes auto", why, remedy)
	}
	// A full disk only warns, which the writer does when it finds the same.
	if r.unclaim, err = rundir.Claim(opts.Dir, r.opts.RunID); err != nil && !rundir.IsFull(err) {
		r.gpu.Close()
		r.Close()
		return nil, err
	}
	r.hardware = hardware.Read("/", opts.Dir, inventoryPatience)
	r.tree = tree.Follow(opts.PID, r.wake)
	r.host = host.Start(host.Options{PID: int32(opts.PID), Origin: origin, Recorder: r.manifest.Recorder, Epoch: epoch})
	r.writer = rundir.NewWriter(opts.Dir, r.describe(), opts.Warn)
	go r.run()
	return r, nil
}

func randomName(length int) string { return strings.ToLower(rand.Text()[:length]) }

func explainNoProbes(err error) (why, remedy string) {
	if errors.Is(err, os.ErrPermission) {
		return "this user may not use eBPF", "run as root, or with CAP_BPF and CAP_PERFMON"
	}
	why, _, _ = strings.Cut(err.Error(), "\n")
	return why, "use Linux 5.10 or later on x86-64, with BTF and uprobes"
}

// Stop writes what is left, and returns the manifest as it ended. exit is nil
// if the job's end was not seen. Probes may still be detaching.
func (r *Recorder) Stop(exit *trace.Exit) trace.Manifest {
	close(r.stop)
	<-r.done
	now := bpf.Now()
	r.tree.Changes(now, r.change)
	r.tree.Close()
	r.host.Close()
	var windows []trace.Window
	if r.probes != nil {
		windows = r.probes.Finish(now)
	}
	r.builder.Finish()
	r.gpu.Close()
	r.deliver(windows)
	r.manifest.Exit = exit
	r.writer.SetManifest(r.describe())
	return r.writer.Close(diskPatience)
}

// WriteReport saves the run's report, after Stop.
func (r *Recorder) WriteReport(text []byte) {
	written := make(chan struct{})
	go func() {
		r.writer.WriteReport(text)
		close(written)
	}()
	select {
	case <-written:
	case <-time.After(diskPatience):
	}
}

// Discard removes what was written, after Stop, for a job that never started.
func (r *Recorder) Discard() {
	r.writer.Remove()
	if r.unclaim != nil {
		r.unclaim()
	}
}

// Close, after Stop, waits for the probes to detach. That can take seconds, so
// nothing that the user waits for should follow it.
func (r *Recorder) Close() {
	if r.probes != nil {
		r.probes.Close()
	}
}
