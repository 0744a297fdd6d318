package sections

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// occasionalPhases share one row of dashes on a page when they were not measured. A screen leaves them out.
var occasionalPhases = []string{"comm", "gpu_wait", "graph", "checkpoint"}

// timeTable is a table of steps or batches, and their phases.
type timeTable struct {
	*document.Table
	// hasHost says that it is on the GPU's clock, with a last column for the host.
	hasHost bool
}

func (l *section) timeTable(hasHost bool) timeTable {
	head := []string{"", "p50", "p99", "mean", "max", "share"}
	if hasHost {
		head = append(head, "host mean")
	}
	return timeTable{l.figures(head...), hasHost}
}

func (l *section) stepTable(s *model.Steps) {
	table := l.timeTable(s.DevicePhases != nil)
	if table.hasHost || *s.Basis != model.HostSide {
		table.add("step", s.Duration, "", s.HostDuration)
	}
	if !table.hasHost && *s.Basis != model.EachStep {
		table.add("step, host-side", s.HostDuration, "", nil)
	}
	table.Rows[0].Histogram = s.Histogram
	l.addPhases(table, s.LeadingPhases(), s.Phases)
}

func (l *section) batchTable(e *model.Eval) {
	table := l.timeTable(e.DevicePhases != nil)
	if table.hasHost {
		table.add("batch", e.DeviceDuration, "", e.Duration)
		l.addPhases(table, e.DevicePhases, e.Phases)
	} else {
		table.add("batch", e.Duration, "", nil)
		l.addPhases(table, e.Phases, nil)
	}
}

func (l *section) addPhases(t timeTable, phases, onHost map[string]*model.Phase) {
	shares := tenthsOfPercent(phases)
	var absent []string
	for _, name := range model.PhaseNames {
		var host *model.Distribution
		if t.hasHost && onHost[name] != nil {
			host = &onHost[name].Distribution
		}
		switch phase := phases[name]; {
		case phase != nil:
			row := t.add(indent+name, &phase.Distribution, fmt.Sprintf("%.1f%%", shares[name]/10), host)
			row.Class, row.Histogram = name, phase.Histogram
		case host == nil && slices.Contains(occasionalPhases, name):
			absent = append(absent, name)
		default:
			t.add(indent+name, nil, dash, host)
		}
	}
	if len(absent) > 0 && l.medium == Page {
		t.add(indent+strings.Join(absent, ", "), nil, dash, nil)
	}
}

func (t timeTable) add(label string, d *model.Distribution, share string, host *model.Distribution) *document.Row {
	cells := []string{label, dash, dash, dash, dash, share}
	if d != nil {
		cells = []string{label, duration(d.P50NS), duration(d.P99NS), duration(d.MeanNS), duration(d.MaxNS), share}
	}
	if t.hasHost {
		cells = append(cells, units.Or(host, func(d model.Distribution) string { return duration(d.MeanNS) }))
	}
	return t.Add(cells...)
}

// tenthsOfPercent rounds the shares by largest remainder, so that they still add to 100.
func tenthsOfPercent(phases map[string]*model.Phase) map[string]float64 {
	tenths := map[string]float64{}
	names := lo.Filter(model.PhaseNames[:], func(name string, _ int) bool { return phases[name] != nil })
	for _, name := range names {
		tenths[name] = math.Floor(10 * phases[name].SharePct)
	}
	remainder := func(name string) float64 { return 10*phases[name].SharePct - tenths[name] }
	short := lo.SumBy(names, remainder)
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(remainder(b), remainder(a)) })
	for _, name := range names[:int(math.Round(short))] {
		tenths[name]++
	}
	return tenths
}
