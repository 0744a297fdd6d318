package sim

import (
	"fmt"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/parquet-go/parquet-go"
)

// Manifest describes the job as of now, apart from its command and its end.
func (j *Job) Manifest() trace.Manifest {
	m := trace.Manifest{
		FormatVersion: trace.FormatVersion, RunID: j.origin.RunID, Host: j.origin.Host, Recorder: j.origin.Host, Simulated: true,
		StartedAt: j.start, UpdatedAt: j.wallTime(j.now), Processes: processes,
		Hardware: trace.Hardware{
			OS: new(source), Kernel: source, Arch: source, CPUModel: new(source), Sockets: new(1), NUMANodes: new(1),
			Cores: new(nodeCPUs), OnlineCPUs: new(nodeCPUs), CPUs: j.scenario.cpus, MemoryBytes: new(int64(nodeMemoryBytes)),
			Driver: new(source), Ports: []trace.RDMAPort{port},
		},
		Sources:    map[string]string{"processes": source, "probes": source, "gpu": source, "host": source},
		Unmeasured: []trace.Unmeasured{}, Ranks: []trace.Progress{},
	}
	for _, r := range j.ranks {
		allocated := max(int64(r.card.memory.total)-contextBytes, 0)
		m.DeviceMemory = append(m.DeviceMemory, trace.DeviceMemory{PID: r.pid, LiveBytes: &allocated, PeakBytes: &allocated})
		m.Hardware.Accelerators = append(m.Hardware.Accelerators, r.card.describe())
		m.GPUs = append(m.GPUs, trace.JobGPU{
			UUID: r.card.uuid(), FoundBy: source, PIDs: []int32{r.pid}, Ranks: []int32{r.number},
			Shared: new(false), OtherPIDs: []int32{}, Sources: gpuSources,
		})
	}
	return m
}

func (c *card) describe() trace.Accelerator {
	return trace.Accelerator{
		Vendor: "NVIDIA", Name: new(cardName), PCIAddress: new(fmt.Sprintf("0000:%d0:00.0", c.index+1)),
		NUMANode: new(0), NearestNIC: new(port.Device), Profiled: true,
		Index: new(c.index), UUID: new(c.uuid()), MemoryBytes: new(int64(cardMemoryBytes)), ComputeCapability: new("9.0"),
		PowerLimitW: new(powerLimitW), DefaultPowerLimitW: new(powerLimitW),
		MaxSMClockMHz: new(maxClockMHz), GPM: new(true), MIG: new(false),
		MIGInstances: []trace.MIGInstance{}, NVLinks: []trace.NVLink{{Peer: "switch", Links: 18}},
	}
}

// gpuSources names every figure of the gpu table, since a sample has them all.
var gpuSources = func() map[string]string {
	sources := map[string]string{}
	for _, column := range parquet.SchemaOf(trace.GPU{}).Fields() {
		if column.Optional() {
			sources[column.Name()] = source
		}
	}
	for _, label := range []string{"name", "work_source", "work_interval_ns"} {
		delete(sources, label)
	}
	return sources
}()
