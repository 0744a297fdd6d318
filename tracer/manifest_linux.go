package tracer

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func newManifest(opts Options) trace.Manifest {
	host, _ := os.Hostname()
	var user *string
	if opts.Job != nil && opts.Job.User != nil {
		user = opts.Job.User
	} else if opts.User != "" {
		user = &opts.User
	}
	return trace.Manifest{
		User: user, Workload: opts.Workload,
		FormatVersion: trace.FormatVersion, RunID: opts.RunID, Host: host, Command: opts.Command, Attached: opts.Attach, Job: opts.Job,
		Recorder: strings.ReplaceAll(host, "/", "_") + "-" + cmp.Or(opts.Placement.Recorder, randomName(6)), Launch: opts.Placement.Launch,
		StartedAt: time.Now().UTC().Round(0), StartedMonotonicNS: bpf.Now(),
	}
}

// describe is the manifest as of now.
func (r *Recorder) describe() trace.Manifest {
	m := r.manifest
	m.UpdatedAt = m.StartedAt.Add(time.Duration(bpf.Now() - m.StartedMonotonicNS))
	m.Sources = map[string]string{"processes": "perf events", "probes": "off"}
	built := r.builder.Stats()
	m.Losses = map[string]int64{"process_events_lost": r.tree.Lost, "broken_steps": built.BrokenSteps, "spans_dropped": built.DroppedSpans}
	m.Losses["marks_unpaired"] = built.UnpairedMarks
	m.DeviceMemory, m.Unmeasured = []trace.DeviceMemory{}, []trace.Unmeasured{}
	if r.opts.Attach {
		m.Sources["processes"] = "/proc"
	} else if r.tree.Refusal != nil {
		m.Sources["processes"] = "/proc"
		m.Unmeasured = append(m.Unmeasured, trace.Unmeasured{
			What: "processes and libraries in their first second", Why: r.tree.Refusal.Error(), Remedy: "run as root, or set kernel.perf_event_paranoid to 2 or less",
		})
	}
	r.describeSurvivors(&m)
	r.describeDeaths(&m)
	r.describeSteps(&m)
	m.Ranks, m.StalledNS, m.Hang = r.hangs.watcher.Ranks(), r.hangs.watcher.StalledNS(), r.hangs.watcher.Hang()

	cards := r.gpu.Status()
	if cards.Source != "" {
		m.Sources["gpu"] = cards.Source
	}
	m.Hardware = r.hardware.With(cards.Inventory)
	m.GPUs, m.Losses["gpu_samples_dropped"] = cards.GPUs, cards.Dropped
	m.Unmeasured = append(m.Unmeasured, cards.Unmeasured...)

	var node host.Status
	if r.host != nil {
		node = r.host.Status()
	}
	if node.Source != "" {
		m.Sources["host"] = node.Source
	}
	m.Losses["host_samples_dropped"] = node.Dropped
	m.Unmeasured = append(m.Unmeasured, node.Unmeasured...)
	m.Overhead.RecorderCPUNS, m.Overhead.RecorderMaxRSSBytes = ownUsage()
	return m
}

// ownUsage includes the GPU sampler's CPU time once that has ended.
func ownUsage() (cpuNS, maxRSSBytes *int64) {
	var self, children unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &self) == nil && unix.Getrusage(unix.RUSAGE_CHILDREN, &children) == nil {
		cpuNS = new(self.Utime.Nano() + self.Stime.Nano() + children.Utime.Nano() + children.Stime.Nano())
	}
	// The peak in rusage survives exec, so it may be that of whoever started gpuprof.
	if process, err := procfs.Self(); err == nil {
		if status, err := process.NewStatus(); err == nil {
			maxRSSBytes = new(int64(status.VmHWM))
		}
	}
	return cpuNS, maxRSSBytes
}
