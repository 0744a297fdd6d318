package sim

import (
	"math"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	nodeCPUs        = 64
	nodeMemoryBytes = 512 << 30
	inletC          = 24.0
	portDevice      = "sim_ib0"
	portGbps        = 400.0
	// processes are the launcher, the ranks and their workers.
	processes = 1 + worldSize + workers
)

// node adds up what the job's processes take from their machine.
type node struct {
	cpu, runQueueWait, rss        meter
	diskRead, diskWritten, portRX meter
	cpuSampled                    time.Duration
	load1                         float64
}

// takeCPU gives the CPU time in the interval that holds now, of which elapsed has
// passed. What the job's CPUs had no room for was spent waiting for them.
func (j *Job) takeCPU(elapsed time.Duration) (used, waited time.Duration) {
	from, share := j.now-elapsed, float64(elapsed)/float64(sampleEvery)
	wanted := time.Duration(share * j.node.cpu.take(from))
	used = min(wanted, time.Duration(j.scenario.cpus)*elapsed)
	j.node.cpuSampled += used
	return used, wanted - used + time.Duration(share*j.node.runQueueWait.take(from))
}

// cpuTime is the job's whole CPU time, once it has ended.
func (j *Job) cpuTime() int64 {
	j.takeCPU(j.now % sampleEvery)
	return int64(j.node.cpuSampled)
}

func (j *Job) sampleHost() trace.Host {
	n, from, none := &j.node, j.now-sampleEvery, new(int64(0))
	used, waited := j.takeCPU(sampleEvery)
	n.load1 = approach(n.load1, float64(used+waited)/float64(sampleEvery), sampleEvery, time.Minute)
	watts := 140 + 5*float64(used)/float64(sampleEvery)
	return trace.Host{
		Origin: j.origin, Time: j.wallTime(j.now), IntervalNS: int64(sampleEvery), Recorder: j.origin.Host,
		Processes: new(int64(processes)), CPUNS: new(int64(used)), RunQueueWaitNS: new(int64(waited)), RSSBytes: new(int64(n.rss.takeTotal(from))),
		DiskReadBytes: new(int64(n.diskRead.take(from))), DiskWriteBytes: new(int64(n.diskWritten.take(from))),
		NetworkRXBytes: none, NetworkTXBytes: none,
		CPUThrottledNS: none, MemoryLimitBytes: new(int64(nodeMemoryBytes)), OOMKills: none,
		Load1: new(math.Round(100*n.load1) / 100), CPUTemperatureC: new(math.Round(inletC + watts/8)), CPUPowerW: new(math.Round(watts)),
		InletTemperatureC: new(inletC),
	}
}

// samplePort shows the training data coming in. The all-reduce stays on NVLink.
func (j *Job) samplePort() trace.Port {
	received := int64(j.node.portRX.take(j.now - sampleEvery))
	return trace.Port{
		Origin: j.origin, Time: j.wallTime(j.now), IntervalNS: int64(sampleEvery), Device: portDevice, Port: 1,
		LinkLayer: new("InfiniBand"), State: new("ACTIVE"), RateGbps: new(portGbps),
		RXBytes: &received, TXBytes: new(received / 200), Errors: new(int64(0)),
	}
}
