package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/node"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	shortLabel   = 10
	longLabel    = 24
	verdictWidth = 7
	cardWidth    = 32
)

// WriteText gives the first node in full, and of the others what differs.
func (s Survey) WriteText(w io.Writer) error {
	var p page
	if len(s.Nodes) > 0 {
		first := s.Nodes[0]
		p.system(first)
		p.accelerators(first.Hardware)
		p.ports(first.Hardware.Ports)
		p.capabilities(first)
		p.bench(s.Nodes)
	}
	if len(s.Nodes) > 1 {
		p.differences(s)
	}
	if len(s.Failures) > 0 {
		p.heading("Not examined")
	}
	for _, f := range s.Failures {
		p.hang(indent, f.Name+": "+f.Why)
		p.hang(indent+indent+"Remedy: ", f.Remedy)
	}
	_, err := io.WriteString(w, p.String())
	return err
}

func (p *page) system(n Node) {
	h := n.Hardware
	p.heading("Node %s", n.Name)
	p.field(shortLabel, "OS", text(h.OS))
	p.field(shortLabel, "Kernel", h.Kernel+" "+h.Arch)
	p.field(shortLabel, "CPU", text(h.CPUModel))
	p.field(shortLabel, "Cores", cores(h))
	p.field(shortLabel, "Memory", size(h.MemoryBytes))
	p.field(shortLabel, "Free disk", size(h.FreeDiskBytes)+" in "+n.Dir)
}

func (p *page) accelerators(h trace.Hardware) {
	if len(h.Accelerators) == 0 {
		p.heading("Accelerators: none found")
		return
	}
	p.heading("Accelerators%s", lo.Ternary(h.Driver == nil, "", ", with NVIDIA driver "+text(h.Driver)))
	rows := [][]string{{"GPU", "name", "memory", "compute", "PCI", "NUMA", "nearest NIC"}}
	for _, c := range h.Accelerators {
		name := ansi.Truncate(printable(cardName(c)), cardWidth, "...")
		memory := lo.Ternary(c.Profiled, size(c.MemoryBytes), "not profiled")
		rows = append(rows, []string{
			number(c.Index), name, memory, text(c.ComputeCapability),
			text(c.PCIAddress), number(c.NUMANode), text(c.NearestNIC),
		})
	}
	p.table(2, rows)
	p.mig(h.Accelerators)
	p.nvlink(h)
}

func (p *page) mig(cards []trace.Accelerator) {
	rows := [][]string{{"GPU", "instance", "profile", "memory", "UUID"}}
	for _, c := range cards {
		if ptr.Deref(c.MIG, false) && len(c.MIGInstances) == 0 {
			rows = append(rows, []string{number(c.Index), "none", "", "", ""})
		}
		for _, m := range c.MIGInstances {
			instance := fmt.Sprintf("%d/%d", m.GPUInstance, m.ComputeInstance)
			rows = append(rows, []string{number(c.Index), instance, migProfile(m), size(m.MemoryBytes), m.UUID})
		}
	}
	if len(rows) > 1 {
		p.heading("MIG")
		p.table(2, rows)
	}
}

func (p *page) ports(ports []trace.RDMAPort) {
	if len(ports) == 0 {
		p.heading("InfiniBand and RoCE ports: none found")
		return
	}
	p.heading("InfiniBand and RoCE ports")
	rows := [][]string{{"port", "link layer", "state", "rate", "NUMA"}}
	for _, port := range ports {
		rows = append(rows, []string{
			fmt.Sprintf("%s/%d", port.Device, port.Port),
			text(port.LinkLayer),
			text(port.State),
			quantity(port.RateGbps, "Gb/s"),
			number(port.NUMANode),
		})
	}
	p.table(2, rows)
}

func (p *page) capabilities(n Node) {
	p.heading("What works here for %s", n.User)
	var above node.Capability
	for _, c := range n.Capabilities {
		label := fmt.Sprintf("%-*.*s  %s", longLabel, longLabel, c.What, verdict(c))
		const width = longLabel + 2 + verdictWidth
		switch {
		case c.Remedy == nil:
			p.field(width, label, c.Detail)
		case explanation(c) == explanation(above):
			p.field(width, label, "as above")
		default:
			p.field(width, label, c.Detail)
			p.field(width, "", "Remedy: "+*c.Remedy)
		}
		above = c
	}
}

func (p *page) bench(nodes []Node) {
	first := nodes[0].Bench
	if first == nil {
		return
	}
	p.heading("Speed")
	const width = len("Matrix product")
	p.field(width, "Matrix product", fmt.Sprintf("%s: float32 on %s, with gonum. It is for comparing nodes, and far below the CPU's peak",
		gflops(first), counted(&first.MatrixThreads, "thread")))
	rate := lo.Ternary(first.ReadBytesPerSecond == nil, "not measured", readRate(first))
	p.field(width, "Uncached read", rate+" in "+nodes[0].Dir+": "+first.ReadDetail)
	if len(nodes) == 1 {
		return
	}
	p.heading("Speed of each node")
	rows := [][]string{{"node", "matrix product", "uncached read"}}
	for _, n := range nodes {
		if n.Bench != nil {
			rows = append(rows, []string{n.Name, gflops(n.Bench), readRate(n.Bench)})
		}
	}
	p.table(2, rows)
}

func (p *page) differences(s Survey) {
	if len(s.Differences) == 0 {
		p.heading("No differences between %s", strings.Join(each(s.Nodes, func(n Node) string { return n.Name }), ", "))
		return
	}
	p.heading("Differences between %d nodes", len(s.Nodes))
	for _, d := range s.Differences {
		label := d.What
		for _, g := range d.Groups {
			p.field(longLabel, label, strings.Join(g.Nodes, ", ")+": "+g.Value)
			label = ""
		}
	}
}
