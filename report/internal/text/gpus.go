package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
)

const (
	maxGPUs = 8
	// gpuLabelWidth is what the figures leave of a line.
	gpuLabelWidth = 33
	shortUUID     = len("GPU-12345678")
)

func gpusSection(r *figures.Report) (l lines) {
	if len(r.GPUs) == 0 {
		return nil
	}
	steady := slices.ContainsFunc(r.GPUs, func(g figures.GPU) bool { return g.Window == figures.Steady })
	manyHosts := r.GPUs[0].Host != r.GPUs[len(r.GPUs)-1].Host
	title := "GPUs, mean over the whole run"
	if steady {
		title = "GPUs, mean over steady steps"
	}
	rows := [][]string{{title, "busy", "SM active", "occupancy", "tensor", "DRAM", "power", "peak mem"}}
	marked := false
	for _, g := range extremes(r.GPUs) {
		mark := indent
		if steady && g.Window == figures.WholeRun {
			mark, marked = "* ", true
		}
		rows = append(rows, []string{
			mark + gpuLabel(g, shortenUUID(g.UUID, r.GPUs), manyHosts), orDash(g.BusyPct, wholePercent),
			orDash(g.SMActivePct, wholePercent), orDash(g.SMOccupancyPct, wholePercent),
			orDash(g.TensorActivePct, wholePercent), orDash(g.DRAMActivePct, wholePercent),
			power(g), orDash(g.MemoryPeakBytes, size),
		})
	}
	l.table("lrrrrrrr", rows)
	if len(r.GPUs) > maxGPUs {
		l.sayf(indent+"the least and the most busy of %s; all are in --format json", counted(len(r.GPUs), "GPU"))
	}
	if marked {
		l.sayf("* Over the whole run: no sample of this card lies within the steady steps.")
	}
	l.sayf("Busy is the share of time in which any kernel ran; one kernel on one SM can fill it.")
	l.sayf("Work is the rest: how much of the SMs, their warp slots, tensor cores, DRAM and power was used.")
	return l
}

// extremes is all of gpus if they fit, and otherwise the least and most busy.
func extremes(gpus []figures.GPU) []figures.GPU {
	if len(gpus) <= maxGPUs {
		return gpus
	}
	busy := func(g figures.GPU) float64 { return *cmp.Or(g.BusyPct, new(-1.0)) }
	gpus = slices.Clone(gpus)
	slices.SortStableFunc(gpus, func(a, b figures.GPU) int { return cmp.Compare(busy(a), busy(b)) })
	const each = (maxGPUs - 1) / 2
	return slices.Delete(gpus, each, len(gpus)-each)
}

// shortenUUID keeps the start of uuid, or its end if another card starts the same.
func shortenUUID(uuid string, gpus []figures.GPU) string {
	start := prefix(uuid, shortUUID)
	if start == uuid || !slices.ContainsFunc(gpus, func(g figures.GPU) bool { return g.UUID != uuid && strings.HasPrefix(g.UUID, start) }) {
		return printable(start)
	}
	runes := []rune(uuid)
	return clip(ellipsis+string(runes[max(len(runes)-shortUUID+len(ellipsis), 0):]), shortUUID)
}

func gpuLabel(g figures.GPU, uuid string, withHost bool) string {
	if withHost {
		host, _, _ := strings.Cut(g.Host, ".")
		return clip(host, gpuLabelWidth-shortUUID-1) + " " + uuid
	}
	if g.Name == nil {
		return uuid
	}
	return clip(uuid+" "+strings.TrimPrefix(*g.Name, "NVIDIA "), gpuLabelWidth)
}

func power(g figures.GPU) string {
	if g.PowerW == nil && g.PowerLimitW == nil {
		return dash
	}
	watts := func(w float64) string { return fmt.Sprintf("%.0f", w) }
	return orDash(g.PowerW, watts) + "/" + orDash(g.PowerLimitW, watts) + " W"
}
