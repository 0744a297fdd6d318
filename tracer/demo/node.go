package demo

import (
	"fmt"
	"math"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	nodeCPUs        = 64
	nodeMemoryBytes = 512 << 30
	inletC          = 24.0
	// processes are the launcher, the ranks and their workers.
	processes = 1 + worldSize + workers
)

var port = trace.RDMAPort{
	Device:    "sim_ib0",
	Port:      1,
	LinkLayer: new("InfiniBand"),
	State:     new("ACTIVE"),
	RateGbps:  new(400.0),
	NUMANode:  new(0),
}

// node adds up what the job's processes take from their machine.
type node struct {
	cpu, runQueueWait, rss meter
	diskRead, diskWritten  meter
	dataRead, portRX       meter
	cpuSampled             time.Duration
	load1                  float64
}

// takeCPU gives the CPU time in the interval that holds now, of which elapsed has
// passed. What the job's CPUs had no room for was spent waiting for them.
func (j *job) takeCPU(elapsed time.Duration) (used, waited time.Duration) {
	from, share := j.now-elapsed, float64(elapsed)/float64(sampleEvery)
	wanted := time.Duration(share * j.node.cpu.take(from))
	used = min(wanted, time.Duration(j.scenario.cpus)*elapsed)
	j.node.cpuSampled += used
	return used, wanted - used + time.Duration(share*j.node.runQueueWait.take(from))
}

func (j *job) sampleHost() trace.Host {
	n, from, none := &j.node, j.now-sampleEvery, new(int64(0))
	used, waited := j.takeCPU(sampleEvery)
	n.load1 = approach(n.load1, float64(used+waited)/float64(sampleEvery), sampleEvery, time.Minute)
	cpus := float64(used) / float64(sampleEvery)
	watts := 140 + 5*cpus
	rss, read := int64(n.rss.takeTotal(from)), int64(n.diskRead.take(from))
	// The job is held to its CPUs by affinity, and has no quota.
	return trace.Host{
		Origin: j.origin, Time: j.start.Add(j.now), IntervalNS: int64(sampleEvery), Recorder: j.origin.Host,
		Processes: new(int64(processes)), CPUNS: new(int64(used)), RunQueueWaitNS: new(int64(waited)),
		CPUsAllowed: new(fmt.Sprintf("0-%d", j.scenario.cpus-1)), RSSBytes: &rss,
		MemoryBytes: &rss, ShmemBytes: none, NodeShmemBytes: none, CopiedBytes: none, WorkerCopiedBytes: none,
		DiskReadBytes: &read, DiskWriteBytes: new(int64(n.diskWritten.take(from))), ReadCallBytes: new(read + int64(n.dataRead.take(from))),
		NetworkNamespace: new(int64(1)), NetworkRXBytes: none, NetworkTXBytes: none,
		MemoryCgroup: new("/simulated"), MemoryLimitBytes: new(int64(nodeMemoryBytes / 2)), OOMKills: none,
		Load1: new(math.Round(100*n.load1) / 100), NodeCPUPct: new(math.Round(1000*cpus/nodeCPUs) / 10),
		NodeMemoryAvailableBytes: new((nodeMemoryBytes - rss) &^ (1<<20 - 1)), NodeIOStallNS: none,
		CPUTemperatureC: new(math.Round(inletC + watts/8)), CPUPowerW: new(math.Round(watts)), InletTemperatureC: new(inletC),
	}
}

// samplePort shows the training data coming in. The all-reduce stays on NVLink.
func (j *job) samplePort() trace.Port {
	received, none := int64(j.node.portRX.take(j.now-sampleEvery)), new(int64(0))
	return trace.Port{
		Origin: j.origin, Time: j.start.Add(j.now), IntervalNS: int64(sampleEvery), Recorder: j.origin.Host,
		Device: port.Device, Port: int32(port.Port), LinkLayer: port.LinkLayer, State: port.State, RateGbps: port.RateGbps,
		RXBytes: &received, TXBytes: new(received / 200), Errors: none, LinkDowns: none, Retries: none,
	}
}

const (
	// workers are those of all ranks.
	workers  = 8 * worldSize
	prefetch = 4
	// An image is read from storage over InfiniBand, and decoded.
	storedImageBytes = 110 << 10
	decodeTime       = 2 * time.Millisecond
)

// loader is the ranks' DataLoaders. Their workers share the CPUs that the
// training threads leave them, so they go at one pace, a few batches ahead.
type loader struct {
	// ready is when each batch that has been asked for is made.
	ready []time.Duration
	// trainersCPU is what the training threads have used since the last was asked for.
	trainersCPU time.Duration
}

// fetch gives every rank its next batch.
func (j *job) fetch() {
	for _, r := range j.ranks {
		r.mark(event.Begin, event.Fetch)
		r.now = max(r.now, j.loader.ready[0])
		r.spend(j.vary(250*time.Microsecond, 0.2))
		r.mark(event.End, event.Fetch)
	}
	j.orderBatch()
	j.loader.ready = j.loader.ready[1:]
}

func (j *job) orderBatch() {
	l, images := &j.loader, worldSize*j.scenario.batch
	earliest := lo.MinBy(j.ranks, func(a, b *rank) bool { return a.now < b.now })
	start := max(earliest.now, lo.LastOrEmpty(l.ready))
	cpu := j.vary(time.Duration(images)*decodeTime, 0.05)
	end := start + max(cpu/workers, (cpu+l.trainersCPU)/time.Duration(j.scenario.cpus))
	j.node.cpu.add(start, end, float64(cpu))
	// A worker with a batch to make is either running or waiting for a CPU.
	j.node.runQueueWait.add(start, end, max(float64(workers*(end-start)-cpu), 0))
	j.node.dataRead.add(start, end, float64(images*storedImageBytes))
	j.node.portRX.add(start, end, float64(images*storedImageBytes))
	l.ready, l.trainersCPU = append(l.ready, end), 0
}
