package hosts

import (
	"cmp"
	"maps"

	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// Merge takes over the samples of other recorders.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.Nodes, other.Nodes, (*node).merge)
	stats.MergeMaps(&s.ByPort, other.ByPort, (*port).merge)
}

func (n *node) merge(other *node) {
	n.Recorders.merge(other.Recorders)
	n.CPUCgroups.merge(other.CPUCgroups)
	n.MemoryCgroups.merge(other.MemoryCgroups)
	n.Namespaces.merge(other.Namespaces)
	stats.MergeMaps(&n.RSS, other.RSS, (*series.Series).Merge)
	n.Own.Merge(&other.Own)
	maps.Copy(n.RSSPeaks, other.RSSPeaks)
	for name, quota := range other.Quotas {
		n.Quotas[name] = highest(n.Quotas[name], quota)
	}
	if n.CPUs.Members == nil {
		n.CPUs = other.CPUs
	}
	maps.Copy(n.CPUs.Members, other.CPUs.Members)
	n.MemoryLimit, n.MemoryAvailable = lowest(n.MemoryLimit, other.MemoryLimit), lowest(n.MemoryAvailable, other.MemoryAvailable)
	n.CPUPeakC, n.InletPeakC = highest(n.CPUPeakC, other.CPUPeakC), highest(n.InletPeakC, other.InletPeakC)
}

func (p *parts[K]) merge(other parts[K]) {
	stats.MergeMaps((*map[K]*counts)(p), other, (*counts).merge)
}

func (c *counts) merge(other *counts) {
	c.Rates.Merge(&other.Rates)
	c.Period = period{min(c.Period.From, other.Period.From), max(c.Period.To, other.Period.To)}
	maps.Copy(c.Watchers, other.Watchers)
}

func (p *port) merge(other *port) {
	p.Counts.merge(&other.Counts)
	p.LinkLayer.add(other.LinkLayer.Value, other.LinkLayer.At)
	p.State.add(other.State.Value, other.State.At)
	p.WasActive, p.LowestRate = cmp.Or(p.WasActive, other.WasActive), lowest(p.LowestRate, other.LowestRate)
}
