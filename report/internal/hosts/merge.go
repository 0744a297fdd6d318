package hosts

import (
	"cmp"
	"maps"

	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// Merge takes over the samples of other recorders.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.nodes, other.nodes, (*node).merge)
	stats.MergeMaps(&s.ports, other.ports, (*port).merge)
}

func (n *node) merge(other *node) {
	n.recorders.merge(other.recorders)
	n.cpuCgroups.merge(other.cpuCgroups)
	n.memoryCgroups.merge(other.memoryCgroups)
	n.namespaces.merge(other.namespaces)
	stats.MergeMaps(&n.rss, other.rss, (*series.Series).Merge)
	n.own.Merge(&other.own)
	maps.Copy(n.rssPeaks, other.rssPeaks)
	for name, quota := range other.quotas {
		n.quotas[name] = highest(n.quotas[name], quota)
	}
	if n.cpus.members == nil {
		n.cpus = other.cpus
	}
	maps.Copy(n.cpus.members, other.cpus.members)
	n.memoryLimit, n.memoryAvailable = lowest(n.memoryLimit, other.memoryLimit), lowest(n.memoryAvailable, other.memoryAvailable)
	n.cpuPeakC, n.inletPeakC = highest(n.cpuPeakC, other.cpuPeakC), highest(n.inletPeakC, other.inletPeakC)
}

func (p *parts[K]) merge(other parts[K]) {
	stats.MergeMaps((*map[K]*counts)(p), other, (*counts).merge)
}

func (c *counts) merge(other *counts) {
	c.rates.Merge(&other.rates)
	c.period = period{min(c.period.from, other.period.from), max(c.period.to, other.period.to)}
	maps.Copy(c.watchers, other.watchers)
}

func (p *port) merge(other *port) {
	p.counts.merge(&other.counts)
	p.linkLayer.add(other.linkLayer.value, other.linkLayer.at)
	p.state.add(other.state.value, other.state.at)
	p.wasActive, p.lowestRate = cmp.Or(p.wasActive, other.wasActive), lowest(p.lowestRate, other.lowestRate)
}
