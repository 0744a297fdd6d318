package tracer

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func newManifest(opts Options) trace.Manifest {
	host, _ := os.Hostname()
	return trace.Manifest{
		User: cmp.Or(lo.FromPtr(opts.Job).User, lo.EmptyableToPtr(opts.User)), Workload: opts.Workload,
		FormatVersion: trace.FormatVersion, RunID: opts.RunID, Host: host, Attached: opts.Attach,
		Recorder:  strings.ReplaceAll(host, "/", "_") + "-" + cmp.Or(opts.Placement.Recorder, randomName(6)),
		Launch:    opts.Placement.Launch,
		StartedAt: time.Now().UTC().Round(0), StartedMonotonicNS: bpf.Now(),
	}
}

// describe is the manifest as of now.
func (r *Recorder) describe() trace.Manifest {
	m := r.describeSources()
	r.describeSteps(&m, r.facts())
	r.describeHangs(&m)
	r.memory.Describe(&m, r.job.Places)
	return m
}

func (r *Recorder) describeSources() trace.Manifest {
	m := r.manifest
	m.UpdatedAt = m.StartedAt.Add(time.Duration(bpf.Now() - m.StartedMonotonicNS))
	m.Sources, m.Losses = map[string]string{}, map[string]int64{}
	m.DeviceMemory, m.Unmeasured = []trace.DeviceMemory{}, []trace.Unmeasured{}
	r.job.Describe(&m)
	for _, s := range r.sources {
		s.Describe(&m)
	}
	// So far it has only what NVML knows.
	m.Hardware = r.hardware.With(gpu.Inventory{Driver: m.Hardware.Driver, Cards: m.Hardware.Accelerators})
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
