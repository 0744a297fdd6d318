package chart

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const maxLines, mostPoints, pointsPerTip = 8, 240, 4

// line is one or several curves. Several are drawn as their mean, over the range between them.
type line struct {
	Key
	curves []model.Curve
}

func one(class, label string, curve model.Curve) line {
	return line{Key{class, label}, []model.Curve{curve}}
}

// timeChart is figures of one unit over the run.
type timeChart struct {
	title  string
	format func(float64) string
	// leastTop is what the vertical axis reaches at least, such as a limit.
	leastTop float64
	binary   bool
	lines    []line
}

// binarySteps are the distances between the ticks of an axis of bytes.
var binarySteps = lo.Times(40, func(n int) float64 { return math.Exp2(float64(10 + n)) })

func bytes(x float64) string { return units.Size(stats.Round(x)) }

// CardHistory has work, power, memory and temperature over the run.
func CardHistory(r *model.Report) Figures {
	cards := r.GPUs
	together := func(class, label string, of func(model.GPUHistory) model.Curve) line {
		return line{Key{class, label}, lo.Map(cards, func(g model.GPU, _ int) model.Curve { return of(g.History) })}
	}
	each := func(of func(model.GPUHistory) model.Curve) (lines []line) {
		if len(cards) > maxLines {
			return []line{together("accent", "mean and range of "+units.Counted(len(cards), "card"), of)}
		}
		for i, g := range cards {
			lines = append(lines, one(fmt.Sprint("card", i), cardLabel(g), of(g.History)))
		}
		return lines
	}
	most := func(of func(model.GPU) *float64) float64 { return slices.Max(append(stats.Measured(cards, of), 0)) }
	return drawn(r,
		timeChart{title: "Work beside busy", format: units.Percent, leastTop: 100, lines: []line{
			together("busy", "busy", func(h model.GPUHistory) model.Curve { return h.BusyPct }),
			together("work", "work (SM active)", func(h model.GPUHistory) model.Curve { return h.SMActivePct }),
		}},
		timeChart{
			title:    "Power",
			format:   func(w float64) string { return units.Whole(w) + " W" },
			leastTop: most(func(g model.GPU) *float64 { return g.PowerLimitW }),
			lines:    each(func(h model.GPUHistory) model.Curve { return h.PowerW }),
		},
		timeChart{
			title:    "GPU memory",
			format:   bytes,
			binary:   true,
			leastTop: most(func(g model.GPU) *float64 { return stats.Float(g.MemoryTotalBytes) }),
			lines:    each(func(h model.GPUHistory) model.Curve { return h.MemoryBytes }),
		},
		timeChart{
			title:  "Temperature",
			format: func(c float64) string { return units.Whole(c) + "°C" },
			lines:  each(func(h model.GPUHistory) model.Curve { return h.TemperatureC }),
		},
	)
}

// HostHistory has the job's use of one node over the run.
func HostHistory(r *model.Report, h model.Host) Figures {
	memory := []line{one("accent", "the job's RSS", h.History.RSSBytes)}
	if h.MemoryPeakBytes != nil {
		memory = []line{one("accent", "the job", h.History.MemoryBytes)}
	}
	if ptr.Deref(h.CopiedPeakBytes, 0) > ptr.Deref(h.MemoryPeakBytes, 0)/10 {
		memory = append(memory, one("card1", "copied by workers", h.History.CopiedBytes))
	}
	return drawn(r,
		timeChart{
			title:    "CPUs in use",
			format:   units.ThreeDigits,
			leastTop: ptr.Deref(h.CPUsAllowed, 1),
			lines:    []line{one("accent", "the job", h.History.CPUsUsed)},
		},
		timeChart{title: "RAM", format: bytes, binary: true, lines: memory},
		timeChart{title: "Disk, a second", format: bytes, binary: true, leastTop: 1 << 20, lines: []line{
			one("card0", "read", h.History.DiskReadBytesPerS), one("card1", "written", h.History.DiskWriteBytesPerS),
		}},
	)
}

// drawn leaves out the charts that have nothing measured.
func drawn(r *model.Report, charts ...timeChart) (all Figures) {
	for _, c := range charts {
		if f := c.draw(r); f != nil {
			all = append(all, f)
		}
	}
	return all
}

func (c timeChart) draw(r *model.Report) *Figure {
	from, to := int64(math.MaxInt64), int64(math.MinInt64)
	for _, l := range c.lines {
		for _, curve := range l.curves {
			if len(curve) > 0 {
				from, to = min(from, curve[0].FromUS), max(to, curve[len(curve)-1].ToUS)
			}
		}
	}
	if from >= to {
		return nil
	}
	if start := r.Job.StartedAt; start != nil {
		from = min(from, start.UnixMicro())
	}
	f := &Figure{Title: c.title}
	ranges := make([][]Level, len(c.lines))
	y := Axis{Max: c.leastTop, Format: c.format}
	for i, l := range c.lines {
		ranges[i] = l.levels(from, to, true)
		for _, level := range ranges[i] {
			y.Max = max(y.Max, level.High)
		}
	}
	if c.binary {
		y.Steps = binarySteps
	}
	x := Axis{
		Max:    float64(to-from) / 1e6,
		Format: clock,
		Steps:  []float64{1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400},
	}
	y = y.Rounded()
	plot, tips := New(c.title, short, x, y), map[float64]string{}
	for i, l := range c.lines {
		if len(ranges[i]) == 0 {
			f.Legend = append(f.Legend, Key{"", l.Label + ": not measured"})
			continue
		}
		if len(l.curves) > 1 {
			plot.Bars("band "+l.Class, ranges[i]...)
		}
		means := l.levels(from, to, false)
		plot.Line(l.Class, means)
		f.Legend = append(f.Legend, l.Key)
		for _, level := range means {
			tips[level.From] += "\n" + l.Label + " " + c.format(level.High)
		}
	}
	for n := 0; n < mostPoints; n += pointsPerTip {
		if at := seconds(from, to, n); tips[at] != "" {
			plot.Tip(Level{From: at, To: seconds(from, to, n+pointsPerTip), High: y.Max}, "at "+clock(at)+tips[at])
		}
	}
	f.SVG = plot.SVG()
	return f
}

func seconds(fromUS, toUS int64, point int) float64 {
	return float64(toUS-fromUS) / 1e6 * float64(point) / mostPoints
}

// levels has the curves' mean, or their range, at even times.
func (l line) levels(fromUS, toUS int64, asRange bool) (levels []Level) {
	var values []float64
	for n := range mostPoints {
		level, sum := Level{From: seconds(fromUS, toUS, n), To: seconds(fromUS, toUS, n+1)}, 0.0
		values = values[:0]
		for _, curve := range l.curves {
			if value, ok := curve.At(fromUS + int64((level.From+level.To)/2*1e6)); ok {
				values, sum = append(values, value), sum+value
			}
		}
		if len(values) == 0 {
			continue
		}
		level.High = sum / float64(len(values))
		if asRange {
			level.Low, level.High = slices.Min(values), slices.Max(values)
		}
		levels = append(levels, level)
	}
	return levels
}

func clock(seconds float64) string {
	if n := int64(seconds); n >= 3600 {
		return fmt.Sprintf("%d:%02d:%02d", n/3600, n/60%60, n%60)
	}
	return fmt.Sprintf("%d:%02d", int(seconds)/60, int(seconds)%60)
}
