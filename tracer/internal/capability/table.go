//go:build linux && cgo

package capability

import (
	"sync"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

type capability struct {
	id, what string
	try      func(*trial) Result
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

// Node is what is already known of the node.
type Node struct {
	Hardware trace.Hardware
	NVML     gpu.Inventory
	// GPUSampler is as for gpu.List.
	GPUSampler wire.Starter
	// Dir is where a run directory would be made.
	Dir string
}

// trial keeps what several capabilities learn from one attempt.
type trial struct {
	Node
	ebpf ebpfAttempt
	gpus gpuAttempt
	host hostAttempt
}

// Try tries every capability. It probes no process but this one and a child of its own.
func Try(node Node) (results []Result) {
	t := &trial{Node: node, ebpf: tryEBPF()}
	var sampling sync.WaitGroup
	sampling.Go(func() { t.gpus = tryGPUs(node) })
	sampling.Go(func() { t.host = tryHost() })
	sampling.Wait()
	for _, c := range capabilities {
		result := c.try(t)
		result.ID, result.What = c.id, c.what
		results = append(results, result)
	}
	return results
}

func works(how string) Result { return Result{Works: new(true), Detail: how} }

func fails(why, remedy string) Result { return Result{Works: new(false), Detail: why, Remedy: &remedy} }

func unknown(why, remedy string) Result { return Result{Detail: why, Remedy: &remedy} }
