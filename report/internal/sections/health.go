package sections

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"gonum.org/v1/gonum/floats"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	maxCardsNamed = 4
	maxCardErrors = 3
)

// spread gives "61" or "58-74".
func spread(values []float64, format func(float64) string) string {
	return strings.Join(slices.Compact([]string{format(slices.Min(values)), format(slices.Max(values))}), "-")
}

func joules(j float64) string {
	unit := 0
	for ; j >= 999.5 && unit < 4; j /= 1000 {
		unit++
	}
	return threeDigits(j) + " " + []string{"J", "kJ", "MJ", "GJ", "TJ"}[unit]
}

// gpuHealth sums up the cards together. What it leaves out is under "Not measured".
func (l *section) gpuHealth(gpus []model.GPU) {
	var parts []string
	if used := stats.Measured(gpus, func(g model.GPU) *float64 { return g.EnergyJ }); used != nil {
		parts = append(parts, energy(gpus, used))
	}
	if peaks := stats.Measured(gpus, func(g model.GPU) *float64 { return g.TemperaturePeakC }); peaks != nil {
		parts = append(parts, hottest(gpus, peaks))
	}
	if clocks := stats.Measured(gpus, func(g model.GPU) *float64 { return g.SMClockMHz }); clocks != nil {
		parts = append(parts, "SMs "+spread(clocks, units.Whole)+" MHz")
	}
	if busy := stats.Measured(gpus, func(g model.GPU) *float64 { return g.MemoryBusyPct }); busy != nil {
		parts = append(parts, "memory "+spread(busy, units.Whole)+"% busy")
	}
	l.sentence(parts)

	parts = nil
	link := func(name string, in, out func(model.GPU) *float64) {
		if rx, tx := stats.MeanOf(gpus, in), stats.MeanOf(gpus, out); rx != nil && tx != nil {
			parts = append(parts, fmt.Sprintf("%s %s/s in, %s/s out", name, size(int64(*rx)), size(int64(*tx))))
		}
	}
	link("PCIe", func(g model.GPU) *float64 { return g.PCIeRXBytesPerS }, func(g model.GPU) *float64 { return g.PCIeTXBytesPerS })
	link("NVLink", func(g model.GPU) *float64 { return g.NVLinkRXBytesPerS }, func(g model.GPU) *float64 { return g.NVLinkTXBytesPerS })
	if len(parts) > 0 && len(gpus) > 1 {
		parts[0] = "each card: " + parts[0]
	}
	l.sentence(parts)
}

func (l *section) sentence(parts []string) {
	if s := strings.Join(parts, "; "); s != "" {
		l.Sayf("%s.", strings.ToUpper(s[:1])+s[1:])
	}
}

func hottest(gpus []model.GPU, peaks []float64) string {
	text := fmt.Sprintf("peak %.0f°C", slices.Max(peaks))
	if memory := stats.Measured(gpus, func(g model.GPU) *float64 { return g.MemoryTemperaturePeakC }); len(memory) > 0 {
		text += fmt.Sprintf(" (memory %.0f°C)", slices.Max(memory))
	}
	return text
}

func energy(gpus []model.GPU, used []float64) string {
	text := "energy " + joules(floats.Sum(used))
	if len(used) < len(gpus) {
		text += " on " + units.Counted(len(used), "card")
	}
	perStep := stats.Measured(gpus, func(g model.GPU) *float64 { return g.EnergyPerStepJ })
	if len(perStep) == len(used) {
		text += ", " + joules(floats.Sum(perStep)) + " a step"
	}
	return text
}

// gpuTroubles has a line for each thing that is wrong, and none otherwise.
func (l *section) gpuTroubles(gpus []model.GPU) {
	if idle := cardsWhere(gpus, func(g model.GPU) bool { return g.Idle != nil && *g.Idle }); idle != "" {
		l.Sayf("Allocated and idle: %s.", idle)
	}
	if shared := cardsWhere(gpus, func(g model.GPU) bool { return g.Shared != nil && *g.Shared }); shared != "" {
		l.Sayf("Shared with another job, whose use is in these figures: %s.", shared)
	}
	worst := map[string]model.Throttling{}
	for _, g := range gpus {
		for reason, t := range g.Throttled {
			if t.Pct >= 1 && t.Pct > worst[reason].Pct {
				worst[reason] = t
			}
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(worst)) {
		throttled := func(g model.GPU) bool { return g.Throttled[reason].Pct >= 1 }
		share := wholePercent(worst[reason].Pct)
		if slices.ContainsFunc(gpus, func(g model.GPU) bool { return throttled(g) && wholePercent(g.Throttled[reason].Pct) != share }) {
			share = "up to " + share
		}
		l.Sayf("Throttled by %s for %s of the time (%s): %s.", reason, share, duration(worst[reason].NS), cardsWhere(gpus, throttled))
	}
	faulty := slices.DeleteFunc(slices.Clone(gpus), func(g model.GPU) bool { return cardErrors(g) == nil })
	for _, g := range faulty[:min(len(faulty), maxCardErrors)] {
		l.Sayf("Errors on %s: %s.", cardName(g, gpus), strings.Join(cardErrors(g), "; "))
	}
	l.More(len(faulty) - maxCardErrors)
}

// cardErrors is nil for a card that had none.
func cardErrors(g model.GPU) (errors []string) {
	for _, xid := range g.Xids {
		errors = append(errors, "Xid "+strconv.Itoa(xid))
	}
	add := func(n *int64, noun string) {
		if n != nil && *n > 0 {
			errors = append(errors, units.Counted(*n, noun))
		}
	}
	add(g.ECCUncorrected, "uncorrected ECC error")
	add(g.ECCCorrected, "corrected ECC error")
	add(g.PCIeReplays, "PCIe replay")
	// Rows that were remapped before the job, and took effect, harm nothing.
	if state := ptr.Deref(g.RemapState, "none"); state != "none" {
		errors = append(errors, fmt.Sprintf("row remapping %s (%s so far)", state, units.Or(g.RemappedRows, count)))
	}
	return errors
}

func cardsWhere(gpus []model.GPU, holds func(model.GPU) bool) string {
	cards := lo.Filter(gpus, func(g model.GPU, _ int) bool { return holds(g) })
	names := lo.Map(lo.Slice(cards, 0, maxCardsNamed), func(g model.GPU, _ int) string { return cardName(g, gpus) })
	switch n := len(cards); {
	case n > 1 && n == len(gpus):
		return "all " + units.Counted(n, "GPU")
	case n > maxCardsNamed:
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), n-maxCardsNamed)
	}
	return strings.Join(names, ", ")
}

func cardName(g model.GPU, gpus []model.GPU) string {
	name := shortenUUID(g.UUID, gpus)
	if spansHosts(gpus) {
		name += " on " + shortHost(g.Host)
	}
	if len(g.Ranks) == 1 {
		name += fmt.Sprintf(" (rank %d)", g.Ranks[0])
	}
	return name
}
