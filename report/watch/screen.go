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
	width, height int
	// chosen is a place in the view's ranks.
	chosen int
	colour bool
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
