package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const switchPeer = "switch"

func profiled(cards []trace.Accelerator) []trace.Accelerator {
	return lo.Filter(cards, func(c trace.Accelerator, _ int) bool { return c.Profiled })
}

func allLinks(c trace.Accelerator) int {
	return lo.SumBy(c.NVLinks, func(link trace.NVLink) int { return link.Links })
}

func linksTo(c trace.Accelerator, peer string) int {
	return lo.SumBy(c.NVLinks, func(link trace.NVLink) int { return lo.Ternary(link.Peer == peer, link.Links, 0) })
}

func directLinks(a, b trace.Accelerator) int { return linksTo(a, text(b.PCIAddress)) }

// nvlinkMatrix is nil if no card has a link.
func nvlinkMatrix(cards []trace.Accelerator) [][]string {
	if lo.SumBy(cards, allLinks) == 0 {
		return nil
	}
	cell := func(count int) string { return lo.Ternary(count == 0, ".", fmt.Sprint("NV", count)) }
	rows := [][]string{append([]string{"GPU"}, each(cards, cardIndex)...)}
	for i, a := range cards {
		row := each(cards, func(b trace.Accelerator) string {
			// Switches join every card that is on them.
			return cell(directLinks(a, b) + min(linksTo(a, switchPeer), linksTo(b, switchPeer)))
		})
		row[i] = "X"
		rows = append(rows, append([]string{cardIndex(a)}, row...))
	}
	// The matrix alone hides a card's own links to these.
	addPeer := func(peer string, count func(trace.Accelerator) int) {
		if counts := each(cards, count); slices.Max(counts) > 0 {
			rows = append(rows, append([]string{peer}, each(counts, cell)...))
		}
	}
	addPeer(switchPeer, func(c trace.Accelerator) int { return linksTo(c, switchPeer) })
	addPeer("cpu", func(c trace.Accelerator) int { return linksTo(c, "cpu") })
	// These are to a card that is hidden, or to something that NVML does not name.
	addPeer("other", func(c trace.Accelerator) int {
		toCards := lo.SumBy(cards, func(other trace.Accelerator) int { return directLinks(c, other) })
		return allLinks(c) - linksTo(c, switchPeer) - linksTo(c, "cpu") - toCards
	})
	return rows
}

func (p *page) nvlink(h trace.Hardware) {
	cards := profiled(h.Accelerators)
	inFabric := lo.Filter(h.Accelerators, func(c trace.Accelerator, _ int) bool { return c.Fabric != nil })
	spansNodes := len(inFabric) > 0 || h.IMEX != nil
	if matrix := nvlinkMatrix(cards); matrix != nil {
		p.heading("NVLink (NV4 is four active links)")
		p.table(1, matrix)
	} else if spansNodes {
		p.heading("NVLink: no active links")
	}
	for _, alike := range lo.PartitionBy(inFabric, fabric) {
		state := fabric(alike[0])
		if len(alike) < len(cards) {
			state = "GPU " + strings.Join(each(alike, cardIndex), ", ") + ": " + state
		}
		p.field(len("Fabric"), "Fabric", state)
	}
	if spansNodes {
		p.field(len("Fabric"), "IMEX", imex(h.IMEX))
	}
}
