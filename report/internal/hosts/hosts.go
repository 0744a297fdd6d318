// Package hosts summarises the host and ports tables. Where several recorders
// share a node, the job's own figures add up and all others count once.
package hosts

import (
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"k8s.io/utils/ptr"
)

// Summary accumulates samples. Its zero value is empty.
type Summary struct {
	Nodes  map[string]*node
	ByPort map[portID]*port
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
	Recorders, CPUCgroups, MemoryCgroups parts[string]
	Namespaces                           parts[int64]
	Own                                  series.Series
	// rss is by recorder.
	RSS map[string]*series.Series

	// rssPeaks are by recorder, and quotas by cgroup.
	RSSPeaks                     map[string]*int64
	Quotas                       map[string]*float64
	CPUs                         cpuSet
	MemoryLimit, MemoryAvailable *int64
	CPUPeakC, InletPeakC         *float64
}

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Host {
		s.addHost(&rows.Host[i])
	}
	for i := range rows.Ports {
		s.addPort(&rows.Ports[i])
	}
}

// addHost takes a sample of a node, in any order.
func (s *Summary) addHost(row *trace.Host) {
	n, at := entry(&s.Nodes, row.Host), sample{row.Recorder, row.Time, row.IntervalNS}
	if n.RSSPeaks == nil {
		n.RSSPeaks, n.Quotas = map[string]*int64{}, map[string]*float64{}
	}
	n.Recorders.at(row.Recorder).add(at, jobCounters, row.CPUNS, row.RunQueueWaitNS, row.DiskReadBytes,
		row.DiskWriteBytes, row.ReadCallBytes)
	n.RSSPeaks[row.Recorder] = highest(n.RSSPeaks[row.Recorder], row.RSSBytes)
	entry(&n.RSS, row.Recorder).Add(at.span(), stats.Float(row.RSSBytes))
	n.CPUs.add(orZero(row.CPUsAllowed))
	n.Namespaces.at(orZero(row.NetworkNamespace)).add(at, 2, row.NetworkRXBytes, row.NetworkTXBytes)

	if name := orZero(row.CPUCgroup); row.CPUQuota != nil || row.CPUThrottledNS != nil {
		n.CPUCgroups.at(name).add(at, 1, row.CPUThrottledNS)
		n.Quotas[name] = highest(n.Quotas[name], row.CPUQuota)
	}
	n.MemoryCgroups.at(orZero(row.MemoryCgroup)).add(at, 0, row.OOMKills)
	n.MemoryLimit = lowest(n.MemoryLimit, row.MemoryLimitBytes)

	n.Own.Add(at.span(), row.Load1, row.NodeCPUPct, series.Rate(row.NodeIOStallNS, at.span()), row.CPUTemperatureC,
		row.CPUPowerW, row.InletTemperatureC)
	n.MemoryAvailable = lowest(n.MemoryAvailable, row.NodeMemoryAvailableBytes)
	n.CPUPeakC, n.InletPeakC = highest(n.CPUPeakC, row.CPUTemperatureC), highest(n.InletPeakC, row.InletTemperatureC)
}

func orZero[T any](x *T) T {
	var zero T
	return ptr.Deref(x, zero)
}

// choose gives the steady window if a sample lies in it, and otherwise the whole run.
func choose(s *series.Series, steady window) (window, model.Window) {
	if steady != nil && steady.of(s) != nil {
		return steady, model.Steady
	}
	return nil, model.WholeRun
}

// Describe lists the nodes and ports, with means over the steady steps if a sample lies within them.
func (s *Summary) Describe(r *model.Report, _ []trace.Manifest) {
	r.Ports = s.describePorts(r.SteadyTimes)
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		n, h := s.Nodes[name], model.Host{Host: name}
		var w window
		w, h.Window = choose(&n.Own, r.SteadyTimes)
		n.fillJob(&h, w)
		n.fillShared(&h, w)
		h.History = n.history()
		r.Hosts = append(r.Hosts, h)
	}
}

// Rates of time are in nanoseconds a second.
const toCPUs, toPercent = 1e-9, 1e-7

// leastCPUNS is ten ticks of the kernel's count. Less is too coarse to set a wait against.
const leastCPUNS = 100_000_000

func (n *node) fillJob(h *model.Host, w window) {
	job := n.Recorders
	ran, waited := job.rate(cpu, w), job.rate(runQueueWait, w)
	h.CPUsUsed = scaled(ran, toCPUs)
	if ran != nil && waited != nil && *ran+*waited > 0 && orZero(job.total(cpu)) >= leastCPUNS {
		h.RunQueueWaitPct = scaled(waited, 100/(*ran+*waited))
	}
	h.CPUNS, h.RunQueueWaitNS, h.RSSPeakBytes = job.total(cpu), job.total(runQueueWait), together(job, n.RSSPeaks)
	h.DiskReadBytes, h.DiskReadBytesPerS = job.total(diskRead), whole(job.rate(diskRead, w))
	h.DiskWriteBytes, h.DiskWriteBytesPerS = job.total(diskWrite), whole(job.rate(diskWrite, w))
	h.ReadCallBytes, h.ReadCallBytesPerS = job.total(readCalls), whole(job.rate(readCalls, w))
}

func (n *node) fillShared(h *model.Host, w window) {
	h.NetworkRXBytes, h.NetworkRXBytesPerS = n.Namespaces.total(received), whole(n.Namespaces.rate(received, w))
	h.NetworkTXBytes, h.NetworkTXBytesPerS = n.Namespaces.total(sent), whole(n.Namespaces.rate(sent, w))
	h.CPUQuota = scaled(together(n.CPUCgroups, n.Quotas), 1)
	h.CPUsAllowed = lowest(n.CPUs.count(), h.CPUQuota)
	h.CPUThrottledNS, h.CPUThrottledPct = n.CPUCgroups.total(0), scaled(n.CPUCgroups.rate(0, w), toPercent)
	h.MemoryLimitBytes, h.OOMKills = n.MemoryLimit, n.MemoryCgroups.total(0)

	means := w.of(&n.Own)
	h.Load1 = means.Mean(load)
	h.NodeCPUPct = means.Mean(nodeCPU)
	h.NodeIOStallPct = scaled(means.Mean(ioStall), toPercent)
	h.CPUTemperatureC = means.Mean(cpuTemperature)
	h.CPUPowerW = means.Mean(cpuPower)
	h.InletTemperatureC = means.Mean(inletTemperature)
	h.NodeMemoryAvailableMinBytes = n.MemoryAvailable
	h.CPUTemperaturePeakC = n.CPUPeakC
	h.InletTemperaturePeakC = n.InletPeakC
}
