package watch

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// table draws only the rows that show, which are those around the chosen one.
type table struct {
	// title is the head of the first column.
	title, head  string
	rows, chosen int
	row          func(int) string
}

// height includes a blank line.
func (t table) height() int { return lo.Ternary(t.rows == 0, 0, t.rows+2) }

func (t table) draw(s screen, room int) (lines []string) {
	if t.rows == 0 || room < 2 {
		return nil
	}
	if room >= min(t.height(), 6) {
		lines = append(lines, "")
	}
	shown := min(t.rows, room-len(lines)-1)
	first, title := min(max(t.chosen-shown/2, 0), t.rows-shown), t.title
	if shown < t.rows {
		title = fmt.Sprintf("%d of %d", shown, t.rows)
	}
	lines = append(lines, s.styled(faint, fmt.Sprintf(" %-12s%s", title, t.head)))
	for i := first; i < first+shown; i++ {
		lines = append(lines, lo.Ternary(i == t.chosen, "▸", " ")+t.row(i))
	}
	return lines
}

func (s screen) cardTable() table {
	gauges, width := s.Gauges(), min(max((s.width-64)/2, 0), 30)
	t := table{rows: len(gauges), chosen: -1, title: lo.Ternary(s.State == follow.Finished, "GPU, mean", "GPU")}
	t.head = fmt.Sprintf(" %-*s %-*s %9s %9s %s", width+5, "work", width+5, "busy", "GiB", "W", "throttle")
	if len(s.Ranks) > 0 && s.Ranks[s.chosen].Rank != nil {
		t.chosen = slices.IndexFunc(gauges, func(g gpus.Gauge) bool { return slices.Contains(g.Ranks, *s.Ranks[s.chosen].Rank) })
	}
	t.row = func(i int) string {
		g := gauges[i]
		cells := sections.GPUCells(g, "work", "busy", "GiB", "W")
		return fmt.Sprintf("%-12s %4s %s %4s %s %9s %9s %s", document.Clip(fmt.Sprintf("%.12s", g.UUID), 12),
			cells[0], s.bar(green, g.SMActivePct, width), cells[1], s.bar(cyan, g.BusyPct, width),
			cells[2], cells[3], s.styled(red, document.Clip(g.Throttle, s.width)))
	}
	return t
}

func (s screen) rankTable() table {
	const layout = "%-12s %-12s %6s %-10s %8s %8s %8s %8s"
	t := table{rows: len(s.Ranks), chosen: s.chosen, title: lo.Ternary(s.Steps.IsOnDevice(), "GPU's clock", "")}
	t.head = fmt.Sprintf(layout, "", "host", "steps", "now", "p50", "p99", "data", "waits")[12:]
	t.row = func(i int) string {
		r, p50, p99 := s.rank(i), units.Dash, units.Dash
		// A column keeps to one clock. Choosing the rank shows its own.
		if s.Steps.IsOnDevice() && r.Basis != model.OnDevice {
			r.Duration, r.Phases = nil, nil
		}
		if r.Duration != nil {
			p50, p99 = units.Duration(r.Duration.P50NS), units.Duration(r.Duration.P99NS)
		}
		return fmt.Sprintf(layout, r.Name(), document.Ending(r.Host, 12), units.Rough(r.Steps),
			document.Clip(s.Phase(r), 10), p50, p99, meanIn(r, "data"), meanIn(r, "comm", "gpu_wait"))
	}
	return t
}

func meanIn(r model.Rank, phases ...string) string {
	var ns *int64
	for _, name := range phases {
		if phase, measured := phasesOfStep(r)[name]; measured {
			ns = stats.Plus(ns, &phase.MeanNS)
		}
	}
	return units.Or(ns, units.Duration)
}
