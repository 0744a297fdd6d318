//go:build linux && cgo

package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	fileTimeout  = 5 * time.Second
	benchSpan    = 1500 * time.Millisecond
	benchTimeout = 20 * time.Second
)

// Examine takes the node's inventory and tries each capability on this process. It fails only if dir, whose free space
// and speed are wanted, is not a directory. ctx ends the wait for NVML. withBench takes a few seconds more.
func Examine(ctx context.Context, dir string, gpuSampler wire.Starter, withBench bool) (*Report, error) {
	path, err := filepath.Abs(dir)
	if err == nil {
		// One that does not answer passes, since the rest of the node is still worth knowing.
		err, _ = host.Begin(fileTimeout, func() error {
			_, err := os.Stat(path + "/")
			return err
		})()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot examine %s: %w", dir, layout.Cause(err))
	}
	nvml := gpu.List(ctx, gpuSampler)
	report := Report{User: userName(), Dir: path, Hardware: hardware.Read("/", path, fileTimeout).With(nvml)}
	report.Host, _ = os.Hostname()
	report.Capabilities = tryAll(report, nvml, gpuSampler)
	if withBench {
		report.Bench = bench(path)
	}
	return &report, nil
}

func userName() string {
	id := strconv.Itoa(os.Geteuid())
	// The name may come from a directory server.
	name, _ := host.Begin(fileTimeout, func() string {
		found, _ := user.LookupId(id)
		return lo.FromPtr(found).Username
	})()
	return cmp.Or(name, id)
}

func bench(dir string) *Bench {
	figures, inTime := host.Begin(benchTimeout, func() (figures Bench) {
		figures.ReadBytesPerSecond, figures.ReadDetail = timeReads(dir, benchSpan)
		return figures
	})()
	if !inTime {
		figures.ReadDetail = fmt.Sprintf(
			"its file system had not finished after %v; check it, or name another directory with --dir",
			benchTimeout)
	}
	figures.MatrixGFLOPS, figures.MatrixThreads = timeMatrices(benchSpan)
	return &figures
}

type capability struct {
	id, what string
	try      func(*trial) Capability
}

func sensor(id, what string, has func(trace.Host) bool, remedy string) capability {
	return capability{id, what, hostFigure(id, "sysfs", has, fails("no sensor gave a reading", remedy))}
}

// capabilities is in the order shown. An id is a promise to users.
var capabilities = []capability{
	{"steps", "Steps and phases", (*trial).steps},
	{"calls", "CUDA and NCCL calls", (*trial).calls},
	{"processes", "Following processes", (*trial).processes},
	{"gpu_busy", "GPU busy", gpuFigure("busy_pct", func(r trace.GPU) bool { return r.BusyPct != nil })},
	{"gpu_power", "GPU power", gpuFigure("power_w", func(r trace.GPU) bool { return r.PowerW != nil })},
	{"gpu_memory", "GPU memory in use", gpuFigure("memory_used_bytes", func(r trace.GPU) bool { return r.MemoryUsedBytes != nil })},
	{"gpu_work", "GPU work", (*trial).gpuWork},
	{"mig", "MIG instances", (*trial).mig},
	{"run_queue", "Run-queue wait", hostFigure("job_usage", "schedstat", func(r trace.Host) bool { return r.RunQueueWaitNS != nil },
		fails("/proc has no schedstat for a thread", "boot a kernel built with CONFIG_SCHED_INFO=y"))},
	{"cgroup", "Cgroup limits, OOM kills", hostFigure("job_usage", "cgroup files",
		func(r trace.Host) bool { return r.OOMKills != nil },
		fails("this process is in no memory cgroup that can be read",
			"mount /sys/fs/cgroup, and run under a scheduler or `systemd-run --scope`"))},
	sensor("cpu_temperature", "CPU temperature", func(r trace.Host) bool { return r.CPUTemperatureC != nil },
		"on bare metal, `sudo modprobe coretemp` (AMD: k10temp)"),
	sensor("cpu_power", "CPU power", func(r trace.Host) bool { return r.CPUPowerW != nil },
		"on bare metal, `sudo modprobe intel_rapl_msr` (Grace: acpi_power_meter)"),
	sensor("inlet_temperature", "Inlet temperature", func(r trace.Host) bool { return r.InletTemperatureC != nil },
		"load the board's hwmon driver; many servers tell only their BMC"),
	{"infiniband", "InfiniBand counters", (*trial).infiniBand},
	{"run_directory", "Writing a run here", (*trial).runDirectory},
}

// trial keeps what several capabilities learn from one attempt.
type trial struct {
	Report
	nvml gpu.Inventory
	// ebpf is whether its programs load.
	ebpf       Capability
	timesCalls bool
	gpus       gpuAttempt
	host       hostAttempt
}

// tryAll probes no process but this one and a child of its own.
func tryAll(known Report, nvml gpu.Inventory, sampler wire.Starter) []Capability {
	t := &trial{Report: known, nvml: nvml}
	t.ebpf, t.timesCalls = tryEBPF()
	var sampling sync.WaitGroup
	sampling.Go(func() { t.gpus = tryGPUs(nvml, sampler) })
	t.host = tryHost()
	sampling.Wait()
	return lo.Map(capabilities, func(c capability, _ int) Capability {
		result := c.try(t)
		result.ID, result.What = c.id, c.what
		return result
	})
}

func works(how string) Capability { return Capability{Works: new(true), Detail: how} }

func fails(why, remedy string) Capability {
	return Capability{Works: new(false), Detail: why, Remedy: &remedy}
}

func unknown(why, remedy string) Capability { return Capability{Detail: why, Remedy: &remedy} }
