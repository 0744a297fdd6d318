package sections

import (
	"fmt"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// leastThrottledPct is the share of the time from which throttling gets a line.
	leastThrottledPct = 1
	maxTroubledPorts  = 3
)

// hostsSection describes one node, and what went wrong on any.
func hostsSection(l *section, r *model.Report) {
	if len(r.Hosts) > 0 {
		h, _ := worstHost(r.Hosts, func(h model.Host) float64 { return ptr.Deref(h.RunQueueWaitPct, 0) }, 0)
		if len(r.Hosts) > 1 {
			l.Sayf("Of %s, %s waited most for a CPU; all are in --format json.", units.Counted(len(r.Hosts), "node"), h.Host)
		}
		l.jobUsage(h)
		l.nodeUsage(h)
	}
	l.portUsage(r.Ports)
	l.cgroupTrouble(r.Hosts)
	l.portTrouble(r.Ports, len(r.Hosts) > 1)
}

// worstHost also says how many hosts score at least least.
func worstHost(hosts []model.Host, score func(model.Host) float64, least float64) (worst model.Host, reached int) {
	hosts = lo.Reject(hosts, func(h model.Host, _ int) bool { return score(h) < least })
	return lo.MaxBy(hosts, func(a, b model.Host) bool { return score(a) > score(b) }), len(hosts)
}

func overWindow(isSteady bool) string { return lo.Ternary(isSteady, "steady", "whole run") }

func perSecond(bytes *int64) string {
	if bytes != nil && *bytes == 0 {
		return "0"
	}
	return units.Or(bytes, func(n int64) string { return size(n) + "/s" })
}

func (l *section) jobUsage(h model.Host) {
	cpus := units.Or(h.CPUsUsed, threeDigits)
	if h.CPUsAllowed != nil {
		cpus += " of " + units.Short(*h.CPUsAllowed)
	}
	peak, name := h.PeakMemory()
	l.Sayf("Job, %s: %s CPUs, run queue %s, peak %s %s, disk %s in, %s out.",
		overWindow(h.Window == model.Steady), cpus, units.Or(h.RunQueueWaitPct, wholePercent),
		name, units.Or(peak, size), perSecond(h.DiskReadBytesPerS), perSecond(h.DiskWriteBytesPerS))
}

// nodeUsage leaves out the sensors that a node lacks, as most virtual machines do.
func (l *section) nodeUsage(h model.Host) {
	sensor := func(format string, x *float64) string {
		if x == nil {
			return ""
		}
		return fmt.Sprintf(format, *x)
	}
	sensors := sensor(", %.0f°C", h.CPUTemperatureC) + sensor(", %.0f W", h.CPUPowerW) + sensor(", inlet %.0f°C", h.InletTemperatureC)
	l.Sayf("Node: load %s, CPU %s%s; network namespace %s in, %s out.",
		units.Or(h.Load1, threeDigits), units.Or(h.NodeCPUPct, wholePercent), sensors, perSecond(h.NetworkRXBytesPerS),
		perSecond(h.NetworkTXBytesPerS))
}

func (l *section) portUsage(ports []model.Port) {
	if len(ports) == 0 {
		return
	}
	rx := stats.SumOf(ports, func(p model.Port) *int64 { return p.RXBytesPerS })
	tx := stats.SumOf(ports, func(p model.Port) *int64 { return p.TXBytesPerS })
	isSteady := lo.EveryBy(ports, func(p model.Port) bool { return p.Window == model.Steady })
	active := lo.Filter(ports, func(p model.Port, _ int) bool { return ptr.Deref(p.State, "") == model.PortActive })
	speed := ""
	if rates := stats.Measured(active, func(p model.Port) *float64 { return p.RateGbps }); len(rates) > 0 {
		speed = " at " + spread(rates, units.Short) + " Gb/s"
	}
	l.Sayf("RDMA ports, %s: %s of %s active%s; all jobs %s in, %s out.",
		overWindow(isSteady), count(int64(len(active))), count(int64(len(ports))), speed, perSecond(rx), perSecond(tx))
}

func (l *section) cgroupTrouble(hosts []model.Host) {
	where := func(h model.Host, n int) string {
		if n > 1 {
			return fmt.Sprintf(" on %s (and on %s)", h.Host, units.Counted(n-1, "more node"))
		}
		return lo.Ternary(len(hosts) > 1, " on "+h.Host, "")
	}
	throttled := func(h model.Host) float64 { return ptr.Deref(h.CPUThrottledPct, 0) }
	if h, n := worstHost(hosts, throttled, leastThrottledPct); n > 0 {
		l.Sayf("CPU throttling%s: the job's cgroup, with a quota of %s CPUs, was held back for %s.",
			where(h, n), units.Or(h.CPUQuota, units.Short), units.Or(h.CPUThrottledNS, duration))
	}
	if h, n := worstHost(hosts, func(h model.Host) float64 { return float64(ptr.Deref(h.OOMKills, 0)) }, 1); n > 0 {
		limit := ""
		if h.MemoryLimitBytes != nil {
			limit = ", whose limit is " + size(*h.MemoryLimitBytes)
		}
		l.Sayf("Out of memory%s: the kernel killed %s in the job's cgroup%s.", where(h, n), units.Counted(*h.OOMKills, "process"), limit)
	}
}

// portTrouble puts the ports that were never active last: most have no cable.
func (l *section) portTrouble(ports []model.Port, withHost bool) {
	var troubled, unused []string
	for _, p := range ports {
		name := fmt.Sprintf("%s/%d", p.Device, p.Port)
		if withHost || ports[0].Host != ports[len(ports)-1].Host {
			name = p.Host + " " + name
		}
		var problems []string
		down := p.State != nil && *p.State != model.PortActive
		if down && p.WasActive {
			problems = append(problems, "ended "+*p.State)
		}
		if ptr.Deref(p.LinkDowns, 0) > 0 {
			problems = append(problems, "lost its link "+units.Counted(*p.LinkDowns, "time"))
		}
		if ptr.Deref(p.Errors, 0) > 0 {
			problems = append(problems, "had "+units.Counted(*p.Errors, "error"))
		}
		if problems != nil {
			troubled = append(troubled, "Port "+name+" "+strings.Join(problems, ", ")+".")
		} else if down {
			unused = append(unused, name)
		}
	}
	for _, line := range troubled[:min(len(troubled), maxTroubledPorts)] {
		l.Sayf("%s", line)
	}
	l.More(len(troubled) - maxTroubledPorts)
	if unused != nil {
		l.Sayf("Ports not active in any sample: %s.", strings.Join(unused, ", ")).OneLine = true
	}
}
