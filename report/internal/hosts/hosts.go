// Package hosts summarises the host and ports tables. Where several recorders
// share a node, the job's own figures add up and all others count once.
package hosts

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	nodeShmem
)

// The sizes of a recorder's processes.
const (
	rss = iota
	memory
	shmem
	copied
	workerCopied
)

// sizes has the course and the peak of each.
type sizes struct {
	Series stats.Series
	Peaks  map[int]*int64
}

func (s *sizes) add(at model.Interval, values ...*int64) {
	s.Series.Add(at, lo.Map(values, func(n *int64, _ int) *float64 { return stats.Float(n) })...)
	for size, n := range values {
		s.raise(size, n)
	}
}

func (s *sizes) raise(size int, to *int64) {
	if to != nil {
		peak := stats.Entry(&s.Peaks, size)
		*peak = max(*peak, *to)
	}
}

func (s *sizes) merge(other *sizes) {
	s.Series.Merge(&other.Series)
	for size, peak := range other.Peaks {
		s.raise(size, peak)
	}
}

type node struct {
	Recorders, CPUCgroups, MemoryCgroups parts[string]
	Namespaces                           parts[int64]
	Own                                  stats.Series

	// Sizes are by recorder, and Quotas by cgroup.
	Sizes                        map[string]*sizes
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
	n, at := stats.Entry(&s.Nodes, row.Host), model.EndingAt(row.Time, row.IntervalNS)
	if n.Quotas == nil {
		n.Quotas = map[string]*float64{}
	}
	stats.Entry(&n.Recorders, row.Recorder).add(row.Recorder, at, jobCounters,
		row.CPUNS, row.RunQueueWaitNS, row.DiskReadBytes, row.DiskWriteBytes, row.ReadCallBytes)
	stats.Entry(&n.Sizes, row.Recorder).add(at,
		row.RSSBytes, row.MemoryBytes, row.ShmemBytes, row.CopiedBytes, row.WorkerCopiedBytes)
	n.CPUs.add(lo.FromPtr(row.CPUsAllowed))
	stats.Entry(&n.Namespaces, lo.FromPtr(row.NetworkNamespace)).add(row.Recorder, at, 2,
		row.NetworkRXBytes, row.NetworkTXBytes)

	if name := lo.FromPtr(row.CPUCgroup); row.CPUQuota != nil || row.CPUThrottledNS != nil {
		stats.Entry(&n.CPUCgroups, name).add(row.Recorder, at, 1, row.CPUThrottledNS)
		n.Quotas[name] = stats.Larger(n.Quotas[name], row.CPUQuota)
	}
	stats.Entry(&n.MemoryCgroups, lo.FromPtr(row.MemoryCgroup)).add(row.Recorder, at, 0, row.OOMKills)
	n.MemoryLimit = stats.Smaller(n.MemoryLimit, row.MemoryLimitBytes)

	n.Own.Add(at, row.Load1, row.NodeCPUPct, stats.Rate(row.NodeIOStallNS, at), row.CPUTemperatureC,
		row.CPUPowerW, row.InletTemperatureC, stats.Float(row.NodeShmemBytes))
	n.MemoryAvailable = stats.Smaller(n.MemoryAvailable, row.NodeMemoryAvailableBytes)
	n.CPUPeakC = stats.Larger(n.CPUPeakC, row.CPUTemperatureC)
	n.InletPeakC = stats.Larger(n.InletPeakC, row.InletTemperatureC)
}

// Merge takes over the samples of other recorders.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.Nodes, other.Nodes, (*node).merge)
	stats.MergeMaps(&s.ByPort, other.ByPort, (*port).merge)
}

func (n *node) merge(other *node) {
	stats.MergeMaps(&n.Recorders, other.Recorders, (*counts).merge)
	stats.MergeMaps(&n.CPUCgroups, other.CPUCgroups, (*counts).merge)
	stats.MergeMaps(&n.MemoryCgroups, other.MemoryCgroups, (*counts).merge)
	stats.MergeMaps(&n.Namespaces, other.Namespaces, (*counts).merge)
	stats.MergeMaps(&n.Sizes, other.Sizes, (*sizes).merge)
	n.Own.Merge(&other.Own)
	for name, quota := range other.Quotas {
		n.Quotas[name] = stats.Larger(n.Quotas[name], quota)
	}
	n.CPUs.Members = lo.Assign(n.CPUs.Members, other.CPUs.Members)
	n.MemoryLimit = stats.Smaller(n.MemoryLimit, other.MemoryLimit)
	n.MemoryAvailable = stats.Smaller(n.MemoryAvailable, other.MemoryAvailable)
	n.CPUPeakC, n.InletPeakC = stats.Larger(n.CPUPeakC, other.CPUPeakC), stats.Larger(n.InletPeakC, other.InletPeakC)
}

// Describe lists the nodes and ports, with means over the steady steps if a sample lies within them.
func (s *Summary) Describe(r *model.Report, _ []trace.Manifest) {
	r.Ports = s.describePorts(r.SteadyTimes)
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		n, h := s.Nodes[name], model.Host{Host: name}
		var w window
		if _, h.Window = n.Own.SteadyOrWhole(r.SteadyTimes); h.Window == model.Steady {
			w = r.SteadyTimes
		}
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
	if ran != nil && waited != nil && *ran+*waited > 0 && lo.FromPtr(job.total(cpu)) >= leastCPUNS {
		h.RunQueueWaitPct = scaled(waited, 100/(*ran+*waited))
	}
	h.CPUNS, h.RunQueueWaitNS = job.total(cpu), job.total(runQueueWait)
	peak := func(size int) *int64 {
		return together(job, lo.MapValues(n.Sizes, func(s *sizes, _ string) *int64 { return s.Peaks[size] }))
	}
	h.RSSPeakBytes, h.MemoryPeakBytes, h.CopiedPeakBytes = peak(rss), peak(memory), peak(copied)
	h.DiskReadBytes, h.DiskReadBytesPerS = job.total(diskRead), stats.Whole(job.rate(diskRead, w))
	h.DiskWriteBytes, h.DiskWriteBytesPerS = job.total(diskWrite), stats.Whole(job.rate(diskWrite, w))
	h.ReadCallBytes, h.ReadCallBytesPerS = job.total(readCalls), stats.Whole(job.rate(readCalls, w))
}

func (n *node) fillShared(h *model.Host, w window) {
	h.NetworkRXBytes, h.NetworkRXBytesPerS = n.Namespaces.total(received), stats.Whole(n.Namespaces.rate(received, w))
	h.NetworkTXBytes, h.NetworkTXBytesPerS = n.Namespaces.total(sent), stats.Whole(n.Namespaces.rate(sent, w))
	h.CPUQuota = scaled(together(n.CPUCgroups, n.Quotas), 1)
	h.CPUsAllowed = stats.Smaller(lo.EmptyableToPtr(float64(len(n.CPUs.Members))), h.CPUQuota)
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

// scaled rounds to three decimals.
func scaled(x *float64, factor float64) *float64 {
	if x == nil {
		return nil
	}
	return stats.Finite(new(math.Round(*x*factor*1e3) / 1e3))
}

// history adds up the node's recorders, on the times of the node's own series.
func (n *node) history() model.HostHistory {
	times, names := n.Own.Times(), slices.Sorted(maps.Keys(n.Recorders))
	rate := func(counter int, factor float64) model.Curve {
		curves := lo.Map(names, func(name string, _ int) model.Curve { return n.Recorders[name].Rates.Curve(counter) })
		return stats.SumCurves(times, factor, curves...)
	}
	each := func(size int) []model.Curve {
		return lo.Map(names, func(name string, _ int) model.Curve { return n.Sizes[name].Series.Curve(size) })
	}
	sum := func(size int) model.Curve { return stats.SumCurves(times, 1, each(size)...) }
	mean := func(c model.Curve) float64 { return lo.MeanBy(c, func(p model.Point) float64 { return p.Value }) }
	return model.HostHistory{
		CPUsUsed: rate(cpu, toCPUs), DiskReadBytesPerS: rate(diskRead, 1), DiskWriteBytesPerS: rate(diskWrite, 1),
		RSSBytes: sum(rss), MemoryBytes: sum(memory), ShmemBytes: sum(shmem), CopiedBytes: sum(copied),
		WorkerCopiedBytes: lo.MaxBy(each(workerCopied), func(a, b model.Curve) bool { return mean(a) > mean(b) }),
		NodeShmemBytes:    n.Own.Curve(nodeShmem),
	}
}

// mostCPUs is the most that Linux can have.
const mostCPUs = 8192

// cpuSet is the union of lists such as "0-3,8".
type cpuSet struct {
	Members map[int]bool
	Last    string
}

func (s *cpuSet) add(list string) {
	if list == s.Last {
		return
	}
	s.Last = list
	if s.Members == nil {
		s.Members = map[int]bool{}
	}
	for item := range strings.SplitSeq(list, ",") {
		first, last, isRange := strings.Cut(item, "-")
		from, err := strconv.Atoi(first)
		to, _ := strconv.Atoi(lo.Ternary(isRange, last, first))
		for cpu := from; err == nil && cpu <= min(to, mostCPUs-1); cpu++ {
			s.Members[cpu] = true
		}
	}
}
