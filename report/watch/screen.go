package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// These are the terminal's own colours, which suit its theme.
var (
	bold, faint         = ansi.Style{}.Bold(), ansi.Style{}.Faint()
	red, green, yellow  = coloured(ansi.Red), coloured(ansi.Green), coloured(ansi.Yellow)
	blue, magenta, cyan = coloured(ansi.Blue), coloured(ansi.Magenta), coloured(ansi.Cyan)

	phaseStyles = map[string]ansi.Style{
		"data":       yellow,
		"forward":    blue,
		"backward":   magenta,
		"optimizer":  green,
		"comm":       red,
		"gpu_wait":   cyan,
		"graph":      blue,
		"checkpoint": red,
		"other":      faint,
	}
	stateStyles = map[follow.State]ansi.Style{follow.Live: green, follow.Stale: red, follow.Finished: bold}
)

func coloured(colour ansi.BasicColor) ansi.Style { return ansi.Style{}.ForegroundColor(colour) }

// screen draws one frame.
type screen struct {
	*follow.View
	width, height, chosen int
	colour                bool
}

func (s screen) styled(style ansi.Style, words string) string {
	if !s.colour || words == "" {
		return words
	}
	return style.Styled(words)
}

func (s screen) draw() string {
	if s.width == 0 || s.height == 0 {
		return ""
	}
	s.chosen = max(min(s.chosen, len(s.Ranks)-1), 0)
	top := append([]string{s.title()}, s.steps()...)
	if s.Caution() != "" {
		top = slices.Insert(top, 1, s.styled(red, document.Clip(s.Caution(), s.width)))
	}
	cards, ranks := s.cardTable(), s.rankTable()
	findings := s.findings(max((s.height-len(top))/4, s.height-len(top)-cards.height()-ranks.height()-1, 2))
	// The tables share what is left, and one that needs less than half gives way.
	room := s.height - len(top) - len(findings) - 1
	forCards := min(cards.height(), max(room/2, room-ranks.height()))
	lines := slices.Concat(top, cards.draw(s, forCards), ranks.draw(s, room-forCards), findings)
	lines = append(lines, make([]string, max(s.height-len(lines), 0))...)[:s.height]
	if s.height > 1 {
		lines[s.height-1] = s.footer()
	}
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "")
	}
	return strings.Join(lines, "\n")
}

// apart puts two texts at the ends of a line.
func (s screen) apart(left, right string) string {
	return left + strings.Repeat(" ", max(s.width-ansi.StringWidth(left)-ansi.StringWidth(right), 1)) + right
}

func (s screen) title() string {
	state := document.Clip(status(s.View), s.width)
	return s.apart(s.styled(bold, "gpuprof ")+document.Clip(sections.Title(s.Report), s.width-len("gpuprof  ")-len(state)),
		s.styled(stateStyles[s.State], state))
}

func (s screen) footer() string {
	keys, since := "q quit   r reset window   a whole run   ↑↓ rank", "whole run"
	if s.width < 70 {
		keys = "q quit  r reset  a all  ↑↓ rank"
	}
	if s.Window != nil {
		since = "last " + follow.Age(time.Since(s.WindowStart))
	}
	return s.apart(s.styled(faint, keys), "window: "+since)
}

// rank is the chosen one, as the window has it.
func (s screen) rank(at int) model.Rank {
	r := s.Ranks[at]
	if s.Window != nil {
		r.Duration, r.Phases = nil, nil
		for _, recent := range s.Window.Ranks {
			if recent.Host == r.Host && recent.PID == r.PID {
				r.Duration, r.Phases = recent.Duration, recent.Phases
			}
		}
	}
	return r
}

func (s screen) steps() []string {
	parts := progress(s.View)
	parts[0] = s.styled(bold, parts[0])
	first := strings.Join(parts, "   ")
	if total := s.Job.TotalSteps; total != nil && *total > 0 && s.width-ansi.StringWidth(first) > 10 {
		donePct := 100 * float64(s.Done()) / float64(*total)
		first = s.apart(first, s.bar(blue, &donePct, min(s.width-ansi.StringWidth(first)-2, 30)))
	}
	if len(s.Ranks) == 0 {
		none := "No training steps yet."
		if s.State == follow.Finished {
			none = "No training steps were seen."
		}
		return []string{first, s.styled(faint, none), s.latencies()}
	}
	r := s.rank(s.chosen)
	second := s.styled(bold, rankName(r))
	if phase := s.Phase(r); phase != units.Dash {
		second += " now: " + s.styled(phaseStyles[phase], fmt.Sprintf("%-10s", document.Clip(phase, 10)))
	}
	second += "  step " + percentiles(r.Duration)
	if data, measured := r.Phases["data"]; measured {
		second += "  data wait " + units.Duration(data.MeanNS)
	}
	return slices.Concat([]string{first, second, s.sparkline(r)}, s.phaseBar(r), []string{s.latencies()})
}

func rankName(r model.Rank) string {
	if r.Rank == nil {
		return fmt.Sprint("pid ", r.PID)
	}
	return fmt.Sprint("rank ", *r.Rank)
}

func percentiles(d *model.Distribution) string {
	if d == nil {
		return units.Dash
	}
	return "p50 " + units.Duration(d.P50NS) + " p99 " + units.Duration(d.P99NS)
}

// sparkline has the latest steps or, in a finished run, all of them. It starts from zero, so that noise looks like noise.
func (s screen) sparkline(r model.Rank) string {
	const label = len("steps   max 99.9 ms")
	var values []float64
	for _, ns := range s.RecentNS[follow.Process{Host: r.Host, PID: r.PID}] {
		values = append(values, float64(ns))
	}
	if s.State == follow.Finished || values == nil {
		values = nil
		for _, cell := range r.History {
			values = append(values, float64(cell.StepNS))
		}
	} else {
		values = values[max(min(int(r.Warmup)-int(r.Steps)+len(values), len(values)), 0):]
	}
	values = values[max(len(values)-max(s.width-label, 1), 0):]
	if len(values) == 0 {
		return ""
	}
	top := min(max(slices.Max(values), 2*stats.Median(values)), 4*stats.Median(values)) + 1
	levels := []rune("▁▂▃▄▅▆▇█")
	line := ""
	for _, ns := range values {
		line += string(levels[min(int(max(ns, 0)/top*float64(len(levels))), len(levels)-1)])
	}
	return s.apart(s.styled(faint, "steps ")+line, s.styled(faint, "max "+units.Duration(stats.Round(slices.Max(values)))))
}

// phaseBar tells neighbours apart by stroke too, for a terminal with no colour.
func (s screen) phaseBar(r model.Rank) []string {
	var total, reached float64
	for _, phase := range r.Phases {
		total += phase.SumNS
	}
	var bar string
	var legend []string
	for _, name := range model.PhaseNames {
		share := r.Phases[name].SumNS / max(total, 1)
		from := int(reached*float64(s.width) + 0.5)
		reached += share
		if int(reached*float64(s.width)+0.5) > from {
			stroke := string([]rune("━═")[len(legend)%2])
			bar += s.styled(phaseStyles[name], strings.Repeat(stroke, int(reached*float64(s.width)+0.5)-from))
			legend = append(legend, s.styled(phaseStyles[name], name)+" "+units.Percent(100*share))
		}
	}
	return []string{bar, strings.Join(legend, "  ")}
}

func (s screen) latencies() string {
	commonest := func(kind string) string {
		var most model.Call
		for _, c := range s.Shown().Calls {
			if c.Kind == kind && c.P50NS != nil && c.Count >= most.Count {
				most = c
			}
		}
		if most.P50NS == nil {
			return units.Dash
		}
		p50, p99 := units.Duration(*most.P50NS), units.Duration(*most.P99NS)
		if number, unit, _ := strings.Cut(p50, " "); unit != "" && strings.HasSuffix(p99, " "+unit) {
			p50 = number
		}
		return p50 + "/" + p99
	}
	link := func(of func(gpus.Gauge) *float64) string {
		return units.Or(stats.MeanOf(s.Gauges(), of), func(rate float64) string { return units.SI(rate) + "B/s" })
	}
	return fmt.Sprintf("p50/p99 launch %s  NCCL %s  PCIe %s in %s out", commonest("launch"), commonest("collective"),
		link(func(g gpus.Gauge) *float64 { return g.PCIeRXBytesPerS }), link(func(g gpus.Gauge) *float64 { return g.PCIeTXBytesPerS }))
}

// findings are in full and with advice if there is room, and otherwise take a line each.
func (s screen) findings(most int) (lines []string) {
	wrapped := func(style ansi.Style, mark, words string) (all []string) {
		for line := range strings.SplitSeq(ansi.Wrap(document.Clip(words, maxLine), max(s.width-2, 1), ""), "\n") {
			all, mark = append(all, s.styled(style, mark+line)), "  "
		}
		return all
	}
	var summaries, full []string
	for _, f := range s.Findings {
		summary := wrapped(yellow, "! ", f.Summary)
		summaries = append(summaries, summary...)
		full = slices.Concat(full, summary, wrapped(ansi.Style{}, "  ", f.Advice))
	}
	for _, choice := range [][]string{slices.Insert(slices.Clone(full), 0, ""), full, summaries} {
		if len(choice) <= most && len(full) > 0 {
			return choice
		}
	}
	for i, f := range s.Findings {
		if len(lines) == most-1 && i < len(s.Findings)-1 {
			return append(lines, s.styled(yellow, fmt.Sprintf("! and %d more: see `gpuprof report`", len(s.Findings)-i)))
		}
		lines = append(lines, s.styled(yellow, document.Clip("! "+f.Summary, s.width)))
	}
	return lines
}

func (s screen) bar(style ansi.Style, pct *float64, width int) string {
	if pct == nil {
		return strings.Repeat(" ", width)
	}
	full := int(min(max(*pct, 0), 100)/100*float64(width) + 0.5)
	return s.styled(style, strings.Repeat("━", full)) + s.styled(faint, strings.Repeat("·", width-full))
}
