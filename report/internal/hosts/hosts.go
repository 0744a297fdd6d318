// Package hosts summarises the host and ports tables. Where several recorders
// share a node, the job's own figures add up and all others count once.
package hosts

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates samples. Its zero value is empty.
type Summary struct {
	nodes map[string]*node
	ports map[portID]*port
}

// The counters of a recorder's processes.
const (
	cpu = iota
	runQueueWait
	diskRead
	diskWrite
	readCalls
	jobCounters
)

// The counters of a network namespace, and with the rest, of a port.
const (
	received = iota
	sent
	portErrors
	linkDowns
	retries
)

// The values of a node's own series.
const (
	load = iota
	nodeCPU
	ioStall
	cpuTemperature
	cpuPower
	inletTemperature
)

type node struct {
	recorders, cpuCgroups, memoryCgroups parts[string]
	namespaces                           parts[int64]
	own                                  series.Series
	// rss is by recorder.
	rss map[string]*series.Series

	// rssPeaks are by recorder, and quotas by cgroup.
	rssPeaks                     map[string]*int64
	quotas                       map[string]*float64
	cpus                         cpuSet
	memoryLimit, memoryAvailable *int64
	cpuPeakC, inletPeakC         *float64
}

// Add takes a sample of a node, in any order.
func (s *Summary) Add(row *trace.Host) {
	n, at := entry(&s.nodes, row.Host), sample{row.Recorder, row.Time, row.IntervalNS}
	if n.rssPeaks == nil {
		n.rssPeaks, n.quotas = map[string]*int64{}, map[string]*float64{}
	}
	n.recorders.at(row.Recorder).add(at, jobCounters, row.CPUNS, row.RunQueueWaitNS, row.DiskReadBytes, row.DiskWriteBytes, row.ReadCallBytes)
	n.rssPeaks[row.Recorder] = highest(n.rssPeaks[row.Recorder], row.RSSBytes)
	entry(&n.rss, row.Recorder).Add(at.span(), figures.Float(row.RSSBytes))
	n.cpus.add(orZero(row.CPUsAllowed))
	n.namespaces.at(orZero(row.NetworkNamespace)).add(at, 2, row.NetworkRXBytes, row.NetworkTXBytes)

	if name := orZero(row.CPUCgroup); row.CPUQuota != nil || row.CPUThrottledNS != nil {
		n.cpuCgroups.at(name).add(at, 1, row.CPUThrottledNS)
		n.quotas[name] = highest(n.quotas[name], row.CPUQuota)
	}
	n.memoryCgroups.at(orZero(row.MemoryCgroup)).add(at, 0, row.OOMKills)
	n.memoryLimit = lowest(n.memoryLimit, row.MemoryLimitBytes)

	n.own.Add(at.span(), row.Load1, row.NodeCPUPct, series.Rate(row.NodeIOStallNS, at.span()), row.CPUTemperatureC, row.CPUPowerW, row.InletTemperatureC)
	n.memoryAvailable = lowest(n.memoryAvailable, row.NodeMemoryAvailableBytes)
	n.cpuPeakC, n.inletPeakC = highest(n.cpuPeakC, row.CPUTemperatureC), highest(n.inletPeakC, row.InletTemperatureC)
}

func orZero[T any](x *T) T { return *cmp.Or(x, new(T)) }

// choose gives the steady window if a sample lies in it, and otherwise the whole run.
func choose(s *series.Series, steadyFrom, steadyTo time.Time) (window, figures.Window) {
	if steady := (window{steadyFrom, steadyTo}); steady != (window{}) && steady.of(s) != nil {
		return steady, figures.Steady
	}
	return window{}, figures.WholeRun
}

// Hosts gives each node's figures. Means are between two times, or over the
// whole run if those are zero or no sample lies between them.
func (s *Summary) Hosts(steadyFrom, steadyTo time.Time) []figures.Host {
	hosts := []figures.Host{}
	for _, name := range slices.Sorted(maps.Keys(s.nodes)) {
		n, h := s.nodes[name], figures.Host{Host: name}
		var w window
		w, h.Window = choose(&n.own, steadyFrom, steadyTo)
		n.fillJob(&h, w)
		n.fillShared(&h, w)
		h.History = n.history()
		hosts = append(hosts, h)
	}
	return hosts
}

// Rates of time are in nanoseconds a second.
const toCPUs, toPercent = 1e-9, 1e-7

// leastCPUNS is ten ticks of the kernel's count. Less is too coarse to set a wait against.
const leastCPUNS = 100_000_000

func (n *node) fillJob(h *figures.Host, w window) {
	job := n.recorders
	ran, waited := job.rate(cpu, w), job.rate(runQueueWait, w)
	h.CPUsUsed = scaled(ran, toCPUs)
	if ran != nil && waited != nil && *ran+*waited > 0 && orZero(job.total(cpu)) >= leastCPUNS {
		h.RunQueueWaitPct = scaled(waited, 100/(*ran+*waited))
	}
	h.CPUNS, h.RunQueueWaitNS, h.RSSPeakBytes = job.total(cpu), job.total(runQueueWait), together(job, n.rssPeaks)
	h.DiskReadBytes, h.DiskReadBytesPerS = job.total(diskRead), whole(job.rate(diskRead, w))
	h.DiskWriteBytes, h.DiskWriteBytesPerS = job.total(diskWrite), whole(job.rate(diskWrite, w))
	h.ReadCallBytes, h.ReadCallBytesPerS = job.total(readCalls), whole(job.rate(readCalls, w))
}

func (n *node) fillShared(h *figures.Host, w window) {
	h.NetworkRXBytes, h.NetworkRXBytesPerS = n.namespaces.total(received), whole(n.namespaces.rate(received, w))
	h.NetworkTXBytes, h.NetworkTXBytesPerS = n.namespaces.total(sent), whole(n.namespaces.rate(sent, w))
	h.CPUQuota = scaled(together(n.cpuCgroups, n.quotas), 1)
	h.CPUsAllowed = lowest(n.cpus.count(), h.CPUQuota)
	h.CPUThrottledNS, h.CPUThrottledPct = n.cpuCgroups.total(0), scaled(n.cpuCgroups.rate(0, w), toPercent)
	h.MemoryLimitBytes, h.OOMKills = n.memoryLimit, n.memoryCgroups.total(0)

	means := w.of(&n.own)
	h.Load1, h.NodeCPUPct, h.NodeIOStallPct = means.Mean(load), means.Mean(nodeCPU), scaled(means.Mean(ioStall), toPercent)
	h.CPUTemperatureC, h.CPUPowerW, h.InletTemperatureC = means.Mean(cpuTemperature), means.Mean(cpuPower), means.Mean(inletTemperature)
	h.NodeMemoryAvailableMinBytes, h.CPUTemperaturePeakC, h.InletTemperaturePeakC = n.memoryAvailable, n.cpuPeakC, n.inletPeakC
}
