package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	maxGPUs = 8
	// gpuLabelWidth is what the figures leave of a line, and rankWidth what ranks take of that.
	gpuLabelWidth = 33
	rankWidth     = 6
	shortUUID     = len("GPU-12345678")
)

func gpusSection(r *figures.Report) (l lines) {
	if len(r.GPUs) == 0 {
		return nil
	}
	l.gpuTable(r.GPUs)
	l.gpuNotes(r)
	return l
}

func (l *lines) gpuNotes(r *figures.Report) {
	l.workAndBusy(r.GPUs)
	l.gpuPhases(r.Steps.Phases)
	l.gpuHealth(r.GPUs)
	l.gpuTroubles(r.GPUs)
}

func (l *lines) gpuTable(gpus []figures.GPU) {
	steady := slices.ContainsFunc(gpus, func(g figures.GPU) bool { return g.Window == figures.Steady })
	ranked := slices.ContainsFunc(gpus, func(g figures.GPU) bool { return len(g.Ranks) > 0 })
	title, labelWidth := "GPUs, mean over the whole run", gpuLabelWidth
	if steady {
		title = "GPUs, mean over steady steps"
	}
	if ranked {
		labelWidth -= rankWidth
	}
	rows := [][]string{{title, "rank", "busy", "SM active", "occupancy", "tensor", "DRAM", "power", "peak mem"}}
	marked := false
	for _, g := range extremes(gpus) {
		mark, work := indent, wholePercent
		if steady && g.Window == figures.WholeRun {
			mark, marked = "* ", true
		} else if steady && g.WorkWindow != nil && *g.WorkWindow == figures.WholeRun {
			work, marked = func(pct float64) string { return "*" + wholePercent(pct) }, true
		}
		rows = append(rows, []string{
			mark + gpuLabel(g, gpus, labelWidth), RankList(g.Ranks), units.Or(g.BusyPct, wholePercent),
			units.Or(g.SMActivePct, work), units.Or(g.SMOccupancyPct, work), units.Or(g.TensorActivePct, work), units.Or(g.DRAMActivePct, work),
			power(g), units.Or(g.MemoryPeakBytes, size),
		})
	}
	for i := 0; i < len(rows) && !ranked; i++ {
		rows[i] = slices.Delete(rows[i], 1, 2)
	}
	l.table("l"+strings.Repeat("r", len(rows[0])-1), rows)
	if len(gpus) > maxGPUs {
		l.sayf(indent+"the least and the most busy of %s; all are in --format json", units.Counted(len(gpus), "GPU"))
	}
	if marked {
		l.sayf("* Over the whole run, as no sample lies wholly within the steady steps.")
	}
}

// RankList fits a narrow column.
func RankList(ranks []int32) string {
	if len(ranks) == 0 {
		return dash
	}
	list := strings.ReplaceAll(strings.Trim(fmt.Sprint(ranks), "[]"), " ", ",")
	if len(ranks) > 1 && len(list) > len("rank") {
		return "many"
	}
	return list
}

// workAndBusy says what the two mean, and where each came from.
func (l *lines) workAndBusy(gpus []figures.GPU) {
	from := func(source func(figures.GPU) string) string {
		var sources []string
		for _, g := range gpus {
			if s := source(g); s != "" && !slices.Contains(sources, s) {
				sources = append(sources, s)
			}
		}
		if sources == nil {
			return ""
		}
		return " (" + strings.Join(sources, ", ") + ")"
	}
	l.sayf("Busy%s is the share of time in which any kernel ran; one kernel on one SM can fill it.",
		from(func(g figures.GPU) string { return g.Sources["busy_pct"] }))
	if slices.ContainsFunc(gpus, func(g figures.GPU) bool { return g.WorkWindow != nil }) {
		l.sayf("Work%s is how much of the SMs, their warp slots, tensor cores and DRAM was used.",
			from(func(g figures.GPU) string { return *cmp.Or(g.WorkSource, new("")) }))
		return
	}
	shares := measured(gpus, func(g figures.GPU) *float64 {
		if g.PowerW == nil || g.PowerLimitW == nil || *g.PowerLimitW <= 0 {
			return nil
		}
		return new(100 * *g.PowerW / *g.PowerLimitW)
	})
	if len(shares) == 0 {
		l.sayf("Work, which is how much of the card those kernels used, was not measured.")
		return
	}
	l.sayf("Work was not measured. The only hint of it is power%s, at %s%% of the limit.",
		from(func(g figures.GPU) string { return g.Sources["power_w"] }), spread(shares))
}

func (l *lines) gpuPhases(phases map[string]*figures.Phase) {
	var parts []string
	for _, name := range figures.PhaseNames {
		if phase := phases[name]; phase != nil && cmp.Or(phase.GPUBusyPct, phase.GPUSMActivePct) != nil {
			parts = append(parts, fmt.Sprintf("%s %s/%s", name, units.Or(phase.GPUBusyPct, wholePercent), units.Or(phase.GPUSMActivePct, wholePercent)))
		}
	}
	if parts != nil {
		l.sayf("Busy/SM active in phases long enough to hold a sample: %s.", strings.Join(parts, ", "))
	}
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

func spansHosts(gpus []figures.GPU) bool { return gpus[0].Host != gpus[len(gpus)-1].Host }

func shortHost(host string) string {
	host, _, _ = strings.Cut(host, ".")
	return host
}

func gpuLabel(g figures.GPU, gpus []figures.GPU, columns int) string {
	uuid := shortenUUID(g.UUID, gpus)
	if spansHosts(gpus) {
		return clip(shortHost(g.Host), columns-shortUUID-1) + " " + uuid
	}
	if g.Name == nil {
		return uuid
	}
	name := strings.TrimPrefix(*g.Name, "NVIDIA ")
	if _, profile, isInstance := strings.Cut(name, " MIG "); isInstance {
		name = profile
	}
	return clip(uuid+" "+name, columns)
}

func power(g figures.GPU) string {
	if g.PowerW == nil && g.PowerLimitW == nil {
		return dash
	}
	watts := func(w float64) string { return fmt.Sprintf("%.0f", w) }
	return units.Or(g.PowerW, watts) + "/" + units.Or(g.PowerLimitW, watts) + " W"
}
