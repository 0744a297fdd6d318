package html

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/chart"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func nodeBody(l *Served, host string) *body {
	hardware := l.Recorders[slices.IndexFunc(l.Recorders, func(r model.Recorder) bool { return r.Host == host })].Hardware
	whole, _ := lo.Find(l.Hosts, func(h model.Host) bool { return h.Host == host })
	use, when := whole, "Figures are means, and memory its peak; errors cover the run."
	if l.State != follow.Finished {
		use = latestUse(l.Nodes[host])
		use.CPUsAllowed, when = whole.CPUsAllowed, "Figures are the latest; errors and peaks cover the run."
	}

	var d document.Document
	header := d.NewSection("node", "")
	if l.Simulated {
		header.Sayf("SIMULATED run: no figure below was measured.").Alarm = true
	}
	header.Sayf("%s. %s", describeHardware(hardware), when)
	// addTable says what is missing in the place of an empty table, or else leaves the section out.
	addTable := func(id, title string, table *document.Table, missing string) *document.Section {
		s := d.NewSection(id, title)
		if len(table.Rows) > 0 {
			s.Add(document.Block{Table: table})
		} else if missing != "" {
			s.Sayf("%s", missing)
		}
		return s
	}
	gauges := slices.DeleteFunc(l.Gauges(), func(g gpus.Gauge) bool { return g.Host != host })
	addTable("gpus", "The job's GPUs", cardTable(gauges), "")
	trainers := processTable(l, host)
	processes := addTable("processes", "The job's processes", trainers, "None here has taken a step.")
	if samples := l.Nodes[host]; len(trainers.Rows) > 0 && len(samples) == 1 && samples[0].Processes != nil {
		processes.Sayf("These train. With launchers and loader workers, the job has %s here.",
			units.Counted(*samples[0].Processes, "process"))
	}
	history := append(chart.HostHistory(l.Report, whole), chart.CardHistory(l.withCards(gauges))...)
	d.NewSection("history", "History").Add(document.Block{Chart: history})
	addTable("nvlink", "NVLinks between cards", linkTable(hardware.Accelerators), "None were seen.")
	addTable("ports", "InfiniBand and RoCE ports", portTable(l, host), "None were seen.")
	tiles := nodeTiles(use, hardware)
	return &body{Live: l, Node: host, Title: sections.Title(l.Report), Tiles: tiles, Sections: d}
}

func describeHardware(h trace.Hardware) string {
	driver := "driver " + ptr.Deref(h.Driver, "none")
	parts := []string{ptr.Deref(h.CPUModel, ""), ptr.Deref(h.OS, ""), "Linux " + h.Kernel, driver}
	return strings.Join(lo.Compact(parts), ", ")
}

func perSecond(count *int64, intervalNS int64) *float64 {
	return stats.Rate(count, model.EndingAt(time.Time{}, intervalNS))
}

// latestUse adds up the latest samples of a node's recorders.
func latestUse(samples []trace.Host) (use model.Host) {
	total := func(factor float64, of func(trace.Host) *float64) *float64 {
		if mean := stats.MeanOf(samples, of); mean != nil {
			return new(*mean * factor * float64(len(samples)))
		}
		return nil
	}
	use.CPUsUsed = total(1e-9, func(s trace.Host) *float64 { return perSecond(s.CPUNS, s.IntervalNS) })
	read := total(1, func(s trace.Host) *float64 { return perSecond(s.DiskReadBytes, s.IntervalNS) })
	written := total(1, func(s trace.Host) *float64 { return perSecond(s.DiskWriteBytes, s.IntervalNS) })
	use.DiskReadBytesPerS, use.DiskWriteBytesPerS = stats.Whole(read), stats.Whole(written)
	if len(samples) > 0 {
		use.NodeCPUPct = samples[0].NodeCPUPct
		use.Load1 = samples[0].Load1
		use.NodeMemoryAvailableMinBytes = samples[0].NodeMemoryAvailableBytes
	}
	use.RSSPeakBytes = stats.Whole(total(1, func(s trace.Host) *float64 { return stats.Float(s.RSSBytes) }))
	use.MemoryPeakBytes = stats.Whole(total(1, func(s trace.Host) *float64 { return stats.Float(s.MemoryBytes) }))
	return use
}

func size(bytes *int64) string { return units.Or(bytes, units.Size) }

func rate(bytes *float64) string {
	return units.Or(bytes, func(x float64) string { return units.Size(int64(x)) + "/s" })
}

func nodeTiles(use model.Host, hardware trace.Hardware) []tile {
	memory, name := use.PeakMemory()
	allowed := units.Or(use.CPUsAllowed, units.Short)
	return []tile{
		{"Job's CPUs", units.Or(use.CPUsUsed, units.ThreeDigits), "of " + allowed + " allowed"},
		{"Node's CPU", units.Or(use.NodeCPUPct, units.Percent), "load " + units.Or(use.Load1, units.ThreeDigits)},
		{"Job's RAM", size(memory), name + " of all its processes, of " + size(hardware.MemoryBytes)},
		{"RAM available", size(use.NodeMemoryAvailableMinBytes), "on the node"},
		{"Disk read", rate(stats.Float(use.DiskReadBytesPerS)), rate(stats.Float(use.DiskWriteBytesPerS)) + " written"},
		{"Disk free", size(hardware.FreeDiskBytes), "at the start"},
	}
}

func cardTable(gauges []gpus.Gauge) *document.Table {
	t := &document.Table{Head: []string{"", "rank", "work", "busy", "memory", "power", "temperature", "SM clock", "throttled by", "errors"}}
	for _, g := range gauges {
		name := fmt.Sprintf("%.12s %s", g.UUID, ptr.Deref(g.Name, ""))
		t.Add(append([]string{name}, sections.GPUCells(g, t.Head[1:]...)...)...)
	}
	return t
}

// linkTable counts the NVLinks between each two of the node's cards.
func linkTable(cards []trace.Accelerator) *document.Table {
	t := &document.Table{Head: []string{""}}
	if !slices.ContainsFunc(cards, func(c trace.Accelerator) bool { return len(c.NVLinks) > 0 }) {
		return t
	}
	linksTo := func(from trace.Accelerator, peer string) int {
		return lo.SumBy(from.NVLinks, func(l trace.NVLink) int { return lo.Ternary(l.Peer == peer, l.Links, 0) })
	}
	for i, from := range cards {
		name := fmt.Sprint("GPU ", ptr.Deref(from.Index, i))
		cells := []string{name + fmt.Sprintf(" (%.12s)", ptr.Deref(cmp.Or(from.UUID, from.PCIAddress), ""))}
		for j, to := range cards {
			direct := linksTo(from, ptr.Deref(to.PCIAddress, ""))
			switched := min(linksTo(from, "switch"), linksTo(to, "switch"))
			switch {
			case i == j:
				cells = append(cells, "")
			case direct == 0 && switched > 0:
				cells = append(cells, fmt.Sprint(switched, " by switch"))
			case !from.Profiled:
				cells = append(cells, units.Dash)
			default:
				cells = append(cells, fmt.Sprint(direct))
			}
		}
		t.Head = append(t.Head, name)
		t.Add(cells...)
	}
	return t
}

func portTable(l *Served, host string) *document.Table {
	t := &document.Table{Head: []string{"", "link", "state", "rate", "in, all jobs", "out, all jobs", "errors", "link downs"}}
	for _, p := range l.Report.Ports {
		if p.Host != host {
			continue
		}
		in, out := stats.Float(p.RXBytesPerS), stats.Float(p.TXBytesPerS)
		if s := l.Ports[follow.Port{Host: host, Device: p.Device, Port: p.Port}]; l.State != follow.Finished {
			in, out = perSecond(s.RXBytes, s.IntervalNS), perSecond(s.TXBytes, s.IntervalNS)
		}
		t.Add(fmt.Sprint(p.Device, "/", p.Port), ptr.Deref(p.LinkLayer, units.Dash), ptr.Deref(p.State, units.Dash),
			units.Or(p.RateGbps, units.Whole)+" Gb/s", rate(in), rate(out), units.Or(p.Errors, units.Count),
			units.Or(p.LinkDowns, units.Count))
	}
	return t
}

func processTable(l *Served, host string) *document.Table {
	t := &document.Table{Head: []string{"pid", "rank", "now in", "steps", "p50", "p99", "device memory allocated"}}
	for _, r := range l.Ranks {
		if r.Host != host {
			continue
		}
		p50, p99 := units.Dash, units.Dash
		if d := r.Duration; d != nil {
			clock := lo.Ternary(l.Steps.IsOnDevice() && r.Basis != model.OnDevice, " on the host", "")
			p50, p99 = units.Duration(d.P50NS)+clock, units.Duration(d.P99NS)+clock
		}
		held, _ := lo.Find(l.DeviceMemory, func(m model.DeviceMemory) bool { return m.Host == host && m.PID == r.PID })
		t.Add(fmt.Sprint(r.PID), units.Or(r.Rank, units.Plain), l.Phase(r), units.Count(r.Steps), p50, p99,
			size(held.LiveBytes))
	}
	return t
}
