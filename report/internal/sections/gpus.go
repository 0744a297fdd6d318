package sections

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// gpuLabelWidth is what the figures leave of a line, and rankWidth what ranks take of that.
	gpuLabelWidth = 33
	rankWidth     = 6
	shortUUID     = len("GPU-12345678")
)

func gpusSection(l *section, r *model.Report) {
	if len(r.GPUs) == 0 {
		return
	}
	l.gpuTable(r.GPUs)
	l.workAndBusy(r.GPUs)
	l.gpuPhases(r.Steps.Phases)
	l.gpuHealth(r.GPUs)
	l.gpuTroubles(r.GPUs)
}

func (l *section) gpuTable(cards []model.GPU) {
	steady := slices.ContainsFunc(cards, func(g model.GPU) bool { return g.Window == model.Steady })
	title, labelWidth := "GPUs, mean over "+lo.Ternary(steady, "steady steps", "the whole run"), gpuLabelWidth
	columns := []string{"busy", "SM active", "occupancy", "tensor", "DRAM", "power", "peak mem"}
	if slices.ContainsFunc(cards, func(g model.GPU) bool { return len(g.Ranks) > 0 }) {
		columns, labelWidth = slices.Insert(columns, 0, "rank"), labelWidth-rankWidth
	}
	if l.medium == Page {
		columns = append(columns, "SM clock")
	}
	table := l.figures(append([]string{title}, columns...)...)
	shown, marked := extremes(cards, l.limit(8, 16)), false
	for _, g := range shown {
		mark, cells := indent, GPUCells(gpus.Overall(g), columns...)
		if steady && g.Window == model.WholeRun {
			mark, marked = "* ", true
		} else if steady && g.WorkWindow != nil && *g.WorkWindow == model.WholeRun {
			marked = true
			for i, name := range columns {
				if gpuColumns[name].work && cells[i] != dash {
					cells[i] = "*" + cells[i]
				}
			}
		}
		table.Add(append([]string{mark + l.gpuLabel(g, cards, labelWidth)}, cells...)...)
	}
	if len(shown) < len(cards) {
		l.Itemf("the least and the most busy of %s; all are in --format json", units.Counted(len(cards), "GPU"))
	}
	if marked {
		l.Sayf("* Over the whole run, as no sample lies wholly within the steady steps.")
	}
}

// workAndBusy says what the two mean, and where each came from.
func (l *section) workAndBusy(gpus []model.GPU) {
	from := func(source func(model.GPU) string) string {
		sources := lo.Compact(lo.Uniq(lo.Map(gpus, func(g model.GPU, _ int) string { return source(g) })))
		if len(sources) == 0 {
			return ""
		}
		return " (" + strings.Join(sources, ", ") + ")"
	}
	l.Sayf("Busy%s is the share of time in which any kernel ran; one kernel on one SM can fill it.",
		from(func(g model.GPU) string { return g.Sources["busy_pct"] }))
	if slices.ContainsFunc(gpus, func(g model.GPU) bool { return g.WorkWindow != nil }) {
		l.Sayf("Work%s is how much of the SMs, their warp slots, tensor cores and DRAM was used.",
			from(func(g model.GPU) string { return ptr.Deref(g.WorkSource, "") }))
		return
	}
	shares := stats.Measured(gpus, func(g model.GPU) *float64 {
		if g.PowerW == nil || g.PowerLimitW == nil || *g.PowerLimitW <= 0 {
			return nil
		}
		return new(100 * *g.PowerW / *g.PowerLimitW)
	})
	if len(shares) == 0 {
		l.Sayf("Work, which is how much of the card those kernels used, was not measured.")
		return
	}
	l.Sayf("Work was not measured. The only hint of it is power%s, at %s%% of the limit.",
		from(func(g model.GPU) string { return g.Sources["power_w"] }), spread(shares, units.Whole))
}

func (l *section) gpuPhases(phases map[string]*model.Phase) {
	var parts []string
	for _, name := range model.PhaseNames {
		if phase := phases[name]; phase != nil && cmp.Or(phase.GPUBusyPct, phase.GPUSMActivePct) != nil {
			parts = append(parts,
				fmt.Sprintf("%s %s/%s", name, units.Or(phase.GPUBusyPct, wholePercent), units.Or(phase.GPUSMActivePct, wholePercent)))
		}
	}
	l.sayList("Busy/SM active in phases long enough to hold a sample: %s.", parts, ", ")
}

// extremes is all of gpus if they fit, and otherwise the least and most busy.
func extremes(gpus []model.GPU, most int) []model.GPU {
	if len(gpus) <= most {
		return gpus
	}
	busy := func(g model.GPU) float64 { return ptr.Deref(g.BusyPct, -1) }
	gpus = slices.Clone(gpus)
	slices.SortStableFunc(gpus, func(a, b model.GPU) int { return cmp.Compare(busy(a), busy(b)) })
	each := (most - 1) / 2
	return slices.Delete(gpus, each, len(gpus)-each)
}

// shortenUUID keeps the start of uuid, or its end if another card starts the same.
func shortenUUID(uuid string, gpus []model.GPU) string {
	start := document.Prefix(uuid, shortUUID)
	if start == uuid || !slices.ContainsFunc(gpus, func(g model.GPU) bool { return g.UUID != uuid && strings.HasPrefix(g.UUID, start) }) {
		return document.Printable(start)
	}
	return document.Ending(uuid, shortUUID)
}

func spansHosts(gpus []model.GPU) bool { return gpus[0].Host != gpus[len(gpus)-1].Host }

func shortHost(host string) string { return strings.Split(host, ".")[0] }

func (l *section) gpuLabel(g model.GPU, gpus []model.GPU, columns int) string {
	uuid := shortenUUID(g.UUID, gpus)
	if l.medium == Page {
		return uuid + " " + ptr.Deref(g.Name, "") + " on " + g.Host
	}
	if spansHosts(gpus) {
		return l.fit(shortHost(g.Host), columns-shortUUID-1) + " " + uuid
	}
	if g.Name == nil {
		return uuid
	}
	name := strings.TrimPrefix(*g.Name, "NVIDIA ")
	if _, profile, isInstance := strings.Cut(name, " MIG "); isInstance {
		name = profile
	}
	return l.fit(uuid+" "+name, columns)
}
