package chart

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/explore"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/median"
)

const (
	maxMapRows, mapShades   = 128, 10
	leastMapRow, mostMapRow = 3, 22
	labelPixels             = 18
	// A map of more rows has a tip for each row, and not for each cell.
	mostRowsWithCellTips = 16
)

type cellValue = func(model.Cell) float32

// rankMap is a heat map with a row for each rank. Where they are too many, a row shows the slowest of several.
type rankMap struct {
	*model.Report
	plot     *Plot
	rows     [][]model.Rank
	value    cellValue
	troubles map[int32]string
	lastStep int64
	// rowHeight is in pixels.
	rowHeight float64
}

// RankMaps are two heat maps of ranks and steps, of which the reader sees one at a time.
type RankMaps struct{ Own, Step *Figure }

// Ranks is empty for a run with one.
func Ranks(r *model.Report) RankMaps {
	sampled := func(rank model.Rank) []model.Cell {
		return slices.DeleteFunc(slices.Clone(rank.DeviceHistory), func(c model.Cell) bool { return c.IsUnsampled })
	}
	all := func(rank model.Rank) []model.Cell { return rank.DeviceHistory }
	const ownTitle = "Own time: a step less its comm and gpu_wait"
	return RankMaps{
		heatMap(r, ownTitle, func(c model.Cell) float32 { return c.OwnNS }, sampled),
		heatMap(r, "Step time", func(c model.Cell) float32 { return c.StepNS }, all),
	}
}

// onOneClock gives the ranks that have a history. It is the GPU's if all have one on that.
func onOneClock(r *model.Report, onDevice func(model.Rank) []model.Cell) (ranks []model.Rank, clock string) {
	ranks = slices.DeleteFunc(slices.Clone(r.Ranks), func(r model.Rank) bool { return len(r.History) == 0 })
	if !r.Steps.IsOnDevice() {
		return ranks, ""
	}
	if slices.ContainsFunc(ranks, func(r model.Rank) bool { return len(onDevice(r)) == 0 }) {
		return ranks, ", on the host's clock"
	}
	for i := range ranks {
		ranks[i].History = onDevice(ranks[i])
	}
	return ranks, ", on the GPU's clock"
}

func heatMap(r *model.Report, title string, value cellValue, onDevice func(model.Rank) []model.Cell) *Figure {
	ranks, clock := onOneClock(r, onDevice)
	if len(ranks) < 2 || len(r.Steps.History) == 0 {
		return nil
	}
	each := (len(ranks) + maxMapRows - 1) / maxMapRows
	m := &rankMap{Report: r, rows: slices.Collect(slices.Chunk(ranks, each)), value: value, troubles: rankTroubles(r)}
	values := cellValues(value, ranks...)
	m.lastStep = r.Steps.History[len(r.Steps.History)-1].To
	m.rowHeight = float64(min(max(400/len(m.rows), leastMapRow), mostMapRow))
	m.plot = New(title, m.rowHeight*float64(len(m.rows))+Margins,
		stepAxis(r.Steps.History[0].From, m.lastStep), Axis{Max: float64(len(m.rows))})

	// The scale never magnifies noise, nor lets one stall pale the rest.
	usual, low := median.Of(values), slices.Min(values)
	high := min(max(slices.Max(values), 1.5*usual), max(tallest*usual, slices.Max(rankMedians(ranks, value)))) + 1
	m.shade(low, high)
	m.addTips()
	f := &Figure{Title: title, Note: "By rank and step number" + clock + ".", Legend: []Key{
		{"shade0", duration(low)}, {"shade4", duration(low + 0.45*(high-low))}, {"shade9", duration(high) + " or more"},
	}}
	if each > 1 {
		f.Note += fmt.Sprintf(" Each row shows the slowest of %d ranks.", each)
	}
	if m.label() {
		f.Legend = append(f.Legend, Key{"troubled", "throttled or straggler"})
	}
	f.SVG = m.plot.SVG()
	return f
}

// level is where some steps of a row are.
func (m *rankMap) level(row int, first, last int64) Level {
	top, gap := float64(len(m.rows)-row), min(m.rowHeight-leastMapRow, 1)/m.rowHeight
	return Level{From: float64(first), To: float64(last) + 1, Low: top - 1 + gap, High: top}
}

func (m *rankMap) shade(low, high float64) {
	shades := make([][]Level, mapShades)
	for row, group := range m.rows {
		for _, cell := range slowestCells(group, m.value) {
			shade := int(min((float64(m.value(cell))-low)/(high-low)*mapShades, mapShades-1))
			shades[shade] = append(shades[shade], m.level(row, cell.FirstStep, cell.LastStep))
		}
	}
	for shade, cells := range shades {
		m.plot.Bars(fmt.Sprint("shade", shade), cells...)
	}
}

// label also outlines the rows of ranks in trouble, whose own time may be no longer than the others'. It says whether there are any.
func (m *rankMap) label() (hasTrouble bool) {
	for row, group := range m.rows {
		whole := m.level(row, 0, m.lastStep)
		if row%int(math.Ceil(labelPixels/m.rowHeight)) == 0 {
			m.plot.Label(whole.High-0.5, group[0].Name())
		}
		rank, isFound := lo.Find(group, func(r model.Rank) bool { return r.Rank != nil && m.troubles[*r.Rank] != "" })
		if isFound {
			m.plot.Outline(whole, rank.Name()+": "+m.troubles[*rank.Rank])
			hasTrouble = true
		}
	}
	return hasTrouble
}

func (m *rankMap) addTips() {
	for row, group := range m.rows {
		medians := rankMedians(group, m.value)
		rank := group[slices.Index(medians, slices.Max(medians))]
		name := explore.Name(m.Report, rank)
		describe := func(cell model.Cell) string {
			return duration(float64(m.value(cell))) + " in " + stepsNamed(cell.FirstStep, max(min(cell.LastStep, m.lastStep), cell.FirstStep))
		}
		if len(m.rows) <= mostRowsWithCellTips {
			for _, cell := range rank.History {
				m.plot.Tip(m.level(row, cell.FirstStep, cell.LastStep), name+": "+describe(cell))
			}
			continue
		}
		worst := slices.MaxFunc(rank.History, func(a, b model.Cell) int { return cmp.Compare(m.value(a), m.value(b)) })
		m.plot.Tip(m.level(row, 0, m.lastStep), fmt.Sprintf("%s: usually %s, at most %s", name, duration(slices.Max(medians)), describe(worst)))
	}
}

func cellValues(value cellValue, ranks ...model.Rank) (values []float64) {
	for _, r := range ranks {
		for _, cell := range r.History {
			values = append(values, float64(value(cell)))
		}
	}
	return values
}

func rankMedians(ranks []model.Rank, value cellValue) []float64 {
	return lo.Map(ranks, func(r model.Rank, _ int) float64 { return median.Of(cellValues(value, r)) })
}

func slowestCells(ranks []model.Rank, value cellValue) []model.Cell {
	cells := lo.FlatMap(ranks, func(r model.Rank, _ int) []model.Cell { return r.History })
	slices.SortFunc(cells, func(a, b model.Cell) int {
		return cmp.Or(cmp.Compare(a.FirstStep, b.FirstStep), cmp.Compare(value(b), value(a)))
	})
	return slices.CompactFunc(cells, func(a, b model.Cell) bool { return a.FirstStep == b.FirstStep })
}
