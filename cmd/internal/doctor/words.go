package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/node"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// dash stands for what is not known.
const dash = "-"

func text(s *string) string { return cmp.Or(ptr.Deref(s, ""), dash) }

func orNone(s string) string { return cmp.Or(s, "none") }

func number[N int | int64](n *N) string {
	if n == nil {
		return dash
	}
	return fmt.Sprint(*n)
}

func counted(n *int, noun string) string {
	return number(n) + " " + noun + lo.Ternary(ptr.Deref(n, 0) == 1, "", "s")
}

func quantity(x *float64, unit string) string {
	if x == nil {
		return dash
	}
	return strconv.FormatFloat(*x, 'f', -1, 64) + " " + unit
}

func size(bytes *int64) string {
	if bytes == nil {
		return dash
	}
	x, unit := float64(*bytes)/1024, 0
	for ; x >= 1024; x /= 1024 {
		unit++
	}
	decimals := lo.Ternary(x < 10, 2, 1)
	return fmt.Sprintf("%.*f %ciB", decimals, x, "KMGTPE"[unit])
}

func each[T, D any](items []T, describe func(T) D) []D {
	return lo.Map(items, func(item T, _ int) D { return describe(item) })
}

// tally gives "7 x 700 W, 1 x 500 W", whatever the order of values.
func tally(values []string) string {
	counts, distinct := lo.CountValues(values), lo.Uniq(values)
	slices.SortFunc(distinct, func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	withCount := func(value string) string { return fmt.Sprintf("%d x %s", counts[value], value) }
	return strings.Join(each(distinct, withCount), ", ")
}

func cores(h trace.Hardware) string {
	return fmt.Sprintf("%s, %s, %s, %s; may use %s", counted(h.Sockets, "socket"), counted(h.NUMANodes, "NUMA node"),
		counted(h.Cores, "core"), counted(h.OnlineCPUs, "CPU"), counted(&h.CPUs, "CPU"))
}

func cardIndex(c trace.Accelerator) string { return number(c.Index) }

func cardName(c trace.Accelerator) string {
	if name := ptr.Deref(c.Name, ""); c.Profiled && name != "" || strings.HasPrefix(name, c.Vendor) {
		return name
	}
	// pci.ids gives the chip and then the product: "GH100 [H100 SXM5 80GB]".
	chip, product, _ := strings.Cut(ptr.Deref(c.Name, ""), "[")
	return strings.TrimSpace(c.Vendor + " " + cmp.Or(strings.TrimSuffix(product, "]"), chip))
}

func cardTitle(c trace.Accelerator) string {
	return cardName(c) + lo.Ternary(c.Profiled, "", " (not profiled)")
}

// migProfile takes 3g.40gb from "NVIDIA H100 80GB HBM3 MIG 3g.40gb".
func migProfile(instance trace.MIGInstance) string {
	if _, profile, found := strings.Cut(ptr.Deref(instance.Name, ""), "MIG "); found {
		return profile
	}
	return text(instance.Name)
}

func migLayout(c trace.Accelerator) string {
	if !ptr.Deref(c.MIG, false) {
		return "whole"
	}
	return cmp.Or(tally(each(c.MIGInstances, migProfile)), "on, with no instances")
}

func fabric(c trace.Accelerator) string {
	switch f := c.Fabric; {
	case f == nil:
		return "none"
	case f.Domain == nil:
		return f.State
	default:
		return fmt.Sprintf("%s, NVLink domain %s, clique %s", f.State, *f.Domain, number(f.Clique))
	}
}

func imex(state *trace.IMEX) string {
	if state == nil {
		return "not set up; only NVLink between nodes needs it"
	}
	service := "service not visible from here"
	if state.Running != nil {
		service = lo.Ternary(*state.Running, "running", "not running")
	}
	if state.Nodes != nil {
		service += ", " + counted(state.Nodes, "node") + " configured"
	}
	return service + ", " + counted(&state.Channels, "channel") + " open to this user"
}

func portKind(p trace.RDMAPort) string {
	kind := text(p.LinkLayer) + " " + text(p.State)
	if p.RateGbps != nil {
		kind += " " + quantity(p.RateGbps, "Gb/s")
	}
	return kind
}

func verdict(c node.Capability) string {
	if c.Works == nil {
		return "unknown"
	}
	return lo.Ternary(*c.Works, "yes", "no")
}

func explanation(c node.Capability) string {
	if c.Remedy == nil {
		return c.Detail
	}
	return c.Detail + ". Remedy: " + *c.Remedy
}

func gflops(b *node.Bench) string { return fmt.Sprintf("%.1f GFLOP/s", b.MatrixGFLOPS) }

func readRate(b *node.Bench) string {
	if b.ReadBytesPerSecond == nil {
		return dash
	}
	return size(new(int64(*b.ReadBytesPerSecond))) + "/s"
}
