package doctor

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// memoryTolerance passes what each kernel happens to reserve, and not a lost module.
	memoryTolerance = 0.01
	benchTolerance  = 0.2
)

// Difference is one thing on which nodes disagree.
type Difference struct {
	What   string  `json:"what"`
	Groups []Group `json:"groups"`
}

// Group is the nodes that share a value.
type Group struct {
	Value string   `json:"value"`
	Nodes []string `json:"nodes"`
}

// fact is what one node has. Facts with a tolerance are alike if their amounts are that close.
type fact struct {
	what, value       string
	amount, tolerance float64
}

func (f fact) like(other fact) bool {
	low, high := min(f.amount, other.amount), max(f.amount, other.amount)
	return f.value == other.value || f.tolerance > 0 && low >= high*(1-f.tolerance)
}

// facts leaves out what always differs, such as UUIDs and free disk, and what
// does not apply: a node with no card differs in that, and not in each detail.
func facts(n Node) []fact {
	h := n.Hardware
	var all []fact
	add := func(what, value string) {
		if value != "" {
			all = append(all, fact{what: what, value: value})
		}
	}
	add("User", n.User)
	add("OS", text(h.OS))
	add("Kernel", h.Kernel+" "+h.Arch)
	add("CPU", text(h.CPUModel))
	add("Cores", cores(h))
	all = append(all, fact{"Memory", size(h.MemoryBytes), float64(ptr.Deref(h.MemoryBytes, 0)), memoryTolerance})
	add("Accelerators", orNone(tally(each(h.Accelerators, cardTitle))))
	add("NVIDIA driver", ptr.Deref(h.Driver, ""))
	cards := profiled(h.Accelerators)
	addTally := func(what string, of func(trace.Accelerator) string) { add(what, tally(each(cards, of))) }
	addTally("GPU memory", func(c trace.Accelerator) string { return size(c.MemoryBytes) })
	addTally("Compute capability", func(c trace.Accelerator) string { return text(c.ComputeCapability) })
	addTally("GPU power limit", func(c trace.Accelerator) string { return quantity(c.PowerLimitW, "W") })
	addTally("GPU top clock", func(c trace.Accelerator) string { return quantity(c.MaxSMClockMHz, "MHz") })
	addTally("MIG layout", func(c trace.Accelerator) string { return "(" + migLayout(c) + ")" })
	addTally("NVLink", func(c trace.Accelerator) string { return fmt.Sprintf("%d links", allLinks(c)) })
	addTally("Fabric", func(c trace.Accelerator) string { return "(" + fabric(c) + ")" })
	add("GPU NUMA nodes", strings.Join(each(h.Accelerators, func(c trace.Accelerator) string { return number(c.NUMANode) }), " "))
	add("Nearest NICs", strings.Join(each(h.Accelerators, func(c trace.Accelerator) string { return text(c.NearestNIC) }), " "))
	if len(cards) > 0 {
		add("IMEX", imex(h.IMEX))
	}
	add("InfiniBand", orNone(tally(each(h.Ports, portKind))))
	for _, c := range n.Capabilities {
		add(c.What, verdict(c)+": "+explanation(c))
	}
	if b := n.Bench; b != nil {
		all = append(all, fact{"Matrix product", gflops(b), b.MatrixGFLOPS, benchTolerance},
			fact{"Uncached read", readRate(b), ptr.Deref(b.ReadBytesPerSecond, 0), benchTolerance})
	}
	return all
}

func compare(nodes []Node) []Difference {
	var all []Difference
	models := map[string][]fact{} // The first fact of each group.
	for _, n := range nodes {
		for _, f := range facts(n) {
			d := slices.IndexFunc(all, func(d Difference) bool { return d.What == f.what })
			if d < 0 {
				d, all = len(all), append(all, Difference{What: f.what})
			}
			if g := slices.IndexFunc(models[f.what], f.like); g >= 0 {
				group := &all[d].Groups[g]
				group.Nodes = append(group.Nodes, n.Name)
				if f.value != models[f.what][g].value {
					group.Value = "about " + models[f.what][g].value
				}
			} else {
				models[f.what] = append(models[f.what], f)
				all[d].Groups = append(all[d].Groups, Group{f.value, []string{n.Name}})
			}
		}
	}
	return append([]Difference{}, slices.DeleteFunc(all, func(d Difference) bool { return len(d.Groups) < 2 })...)
}
