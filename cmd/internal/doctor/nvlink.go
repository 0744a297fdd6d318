package doctor

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	anyPeer    = ""
	switchPeer = "switch"
)

func profiled(cards []trace.Accelerator) []trace.Accelerator {
	return slices.DeleteFunc(slices.Clone(cards), func(c trace.Accelerator) bool { return !c.Profiled })
}

func links(c trace.Accelerator, peer string) (count int) {
	for _, link := range c.NVLinks {
		if peer == anyPeer || link.Peer == peer {
			count += link.Links
		}
	}
	return count
}

// linksBetween counts those that two cards can use. Switches join every card that is on them.
func linksBetween(a, b trace.Accelerator) int {
	count := min(links(a, switchPeer), links(b, switchPeer))
	if address := ptr.Deref(b.PCIAddress, ""); address != "" {
		count += links(a, address)
	}
	return count
}

// nvlinkMatrix is nil if no card has a link.
func nvlinkMatrix(all []trace.Accelerator) [][]string {
	cards := profiled(all)
	if !slices.ContainsFunc(cards, func(c trace.Accelerator) bool { return links(c, anyPeer) > 0 }) {
		return nil
	}
	cell := func(count int) string {
		if count == 0 {
			return "."
		}
		return fmt.Sprintf("NV%d", count)
	}
	label := func(c trace.Accelerator) string { return number(c.Index) }
	rows := [][]string{append([]string{"GPU"}, each(cards, label)...)}
	for i, a := range cards {
		row := each(cards, func(b trace.Accelerator) string { return cell(linksBetween(a, b)) })
		row[i] = "X"
		rows = append(rows, append([]string{label(a)}, row...))
	}
	// The matrix alone hides a card's own links to these.
	for _, peer := range []string{switchPeer, "cpu", "other"} {
		counts := each(cards, func(c trace.Accelerator) int { return links(c, peer) })
		if peer == "other" {
			counts = each(cards, func(c trace.Accelerator) int { return linksOutside(c, cards) })
		}
		if slices.Max(counts) > 0 {
			rows = append(rows, append([]string{peer}, each(counts, cell)...))
		}
	}
	return rows
}

// linksOutside counts those to a card that is hidden, or to something that NVML does not name.
func linksOutside(c trace.Accelerator, cards []trace.Accelerator) int {
	count := links(c, anyPeer) - links(c, switchPeer) - links(c, "cpu")
	for _, other := range cards {
		if address := ptr.Deref(other.PCIAddress, ""); address != "" {
			count -= links(c, address)
		}
	}
	return count
}
