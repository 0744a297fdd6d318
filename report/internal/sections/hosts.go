package sections

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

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
		h, _ := worstHost(r.Hosts, func(h model.Host) float64 { return measuredOr0(h.RunQueueWaitPct) }, 0)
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

func measuredOr0[T int64 | float64](x *T) T { return ptr.Deref(x, 0) }

// worstHost also says how many hosts score at least least.
func worstHost(hosts []model.Host, score func(model.Host) float64, least float64) (worst model.Host, reached int) {
	for _, h := range hosts {
		if score(h) < least {
			continue
		}
		reached++
		if reached == 1 || score(h) > score(worst) {
			worst = h
		}
	}
	return worst, reached
}

func overWindow(w model.Window) string {
	if w == model.Steady {
		return "steady"
	}
	return "whole run"
}

func perSecond(bytes *int64) string {
	if bytes != nil && *bytes == 0 {
		return "0"
	}
	return units.Or(bytes, func(n int64) string { return size(n) + "/s" })
}

func shortest(x float64) string { return strconv.FormatFloat(x, 'g', 4, 64) }

func (l *section) jobUsage(h model.Host) {
	cpus := units.Or(h.CPUsUsed, threeDigits)
	if h.CPUsAllowed != nil {
		cpus += " of " + shortest(*h.CPUsAllowed)
	}
	l.Sayf("Job, %s: %s CPUs, run queue %s, peak RSS %s, disk %s in, %s out.",
		overWindow(h.Window), cpus, units.Or(h.RunQueueWaitPct, wholePercent), units.Or(h.RSSPeakBytes, size),
		perSecond(h.DiskReadBytesPerS), perSecond(h.DiskWriteBytesPerS))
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
	var rx, tx *int64
	var rates []float64
	active, window := 0, model.Steady
	for _, p := range ports {
		rx, tx = stats.Plus(rx, p.RXBytesPerS), stats.Plus(tx, p.TXBytesPerS)
		if p.Window != model.Steady {
			window = p.Window
		}
		if p.State == nil || *p.State != model.PortActive {
			continue
		}
		active++
		if p.RateGbps != nil {
			rates = append(rates, *p.RateGbps)
		}
	}
	speed := ""
	if len(rates) > 0 {
		ends := slices.Compact([]string{shortest(slices.Min(rates)), shortest(slices.Max(rates))})
		speed = " at " + strings.Join(ends, "-") + " Gb/s"
	}
	l.Sayf("RDMA ports, %s: %s of %s active%s; all jobs %s in, %s out.",
		overWindow(window), count(int64(active)), count(int64(len(ports))), speed, perSecond(rx), perSecond(tx))
}

func (l *section) cgroupTrouble(hosts []model.Host) {
	where := func(h model.Host, n int) string {
		switch {
		case len(hosts) == 1:
			return ""
		case n == 1:
			return " on " + h.Host
		}
		return fmt.Sprintf(" on %s (and on %s)", h.Host, units.Counted(n-1, "more node"))
	}
	if h, n := worstHost(hosts, func(h model.Host) float64 { return measuredOr0(h.CPUThrottledPct) }, leastThrottledPct); n > 0 {
		l.Sayf("CPU throttling%s: the job's cgroup, with a quota of %s CPUs, was held back for %s.",
			where(h, n), units.Or(h.CPUQuota, shortest), units.Or(h.CPUThrottledNS, duration))
	}
	if h, n := worstHost(hosts, func(h model.Host) float64 { return float64(measuredOr0(h.OOMKills)) }, 1); n > 0 {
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
		if measuredOr0(p.LinkDowns) > 0 {
			problems = append(problems, "lost its link "+units.Counted(*p.LinkDowns, "time"))
		}
		if measuredOr0(p.Errors) > 0 {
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
