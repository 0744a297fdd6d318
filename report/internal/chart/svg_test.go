package chart_test

import (
	"encoding/xml"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/chart"
)

func whole(x float64) string { return fmt.Sprintf("%g", x) }

// plot maps 0 to 10 across its 1000 units, and 0 to 100 from 110 pixels down up to 10.
func plot() *chart.Plot {
	return chart.New("a plot", 100+chart.Margins, chart.Axis{Max: 10, Format: whole}, chart.Axis{Max: 100, Format: whole})
}

func found(pattern string, p *chart.Plot) string {
	var all []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(p.SVG()), -1) {
		all = append(all, match[1])
	}
	return strings.Join(all, " ")
}

func TestTicksAreRoundAndWithinTheAxis(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		axis chart.Axis
		want string
	}{
		{chart.Axis{Max: 100, Format: whole}, "0 50 100"},
		{chart.Axis{Min: 3, Max: 10, Format: whole}, "4 6 8 10"},
		{chart.Axis{Min: -0.5, Max: 3, Format: whole}, "0 1 2 3"},
		{chart.Axis{Max: 200, Format: whole, Steps: []float64{15, 60, 300}}, "0 60 120 180"},
		{chart.Axis{Min: 5, Max: 5, Format: whole}, ""},
		{chart.Axis{Max: 100}, ""},
	} {
		if got := found(`class="few middle"[^>]*>([^<]*)`, chart.New("", 100, c.axis, chart.Axis{})); got != c.want {
			t.Errorf("%v to %v has ticks %q, want %q", c.axis.Min, c.axis.Max, got, c.want)
		}
	}
}

func TestAnAxisIsRoundedUpToATick(t *testing.T) {
	t.Parallel()
	for top, want := range map[float64]float64{0: 1, 83: 100, 100: 100, 101: 150, 7e9: 8e9} {
		if got := (chart.Axis{Max: top}).Rounded().Max; got != want {
			t.Errorf("%v became %v, want %v", top, got, want)
		}
	}
}

func TestALineBreaksAtAGap(t *testing.T) {
	t.Parallel()
	p := plot()
	p.Line("a", []chart.Level{{From: 0, To: 2, High: 0}, {From: 2, To: 4, High: 50}, {From: 8, To: 10, High: 100}})
	const want = "M0.0 110.0L100.0 110.0L300.0 60.0H400.0" + "M800.0 10.0L900.0 10.0H1000.0"
	if got := found(`class="line a" d="([^"]*)`, p); got != want {
		t.Errorf("got %s", got)
	}
}

func TestBarsStayInsideThePlotAndEmptyOnesAreLeftOut(t *testing.T) {
	t.Parallel()
	p := plot()
	p.Bars("a", chart.Level{From: 1, To: 2, Low: 30, High: 30}, chart.Level{From: 9, To: 99, Low: -5, High: math.Inf(1)})
	if got := found(`class="fill a" d="([^"]*)`, p); got != "M900.0 110.0H1000.0V10.0H900.0Z" {
		t.Errorf("got %s", got)
	}
}

func TestARareDurationShowsInAStrip(t *testing.T) {
	t.Parallel()
	if got := chart.Strip("a", []float64{1, 0, 0.001}); !strings.Contains(string(got),
		`d="M0 20h1v-20.0h-1ZM2 20h1v-2.0h-1Z"`) {
		t.Errorf("got %s", got)
	}
}

func TestEveryLabelStaysText(t *testing.T) {
	t.Parallel()
	const name = `"><script>%d&`
	axis := chart.Axis{Max: 1, Format: func(float64) string { return name }}
	p := chart.New(name, 100, axis, axis)
	p.Mark(0, 0, name)
	p.Outline(chart.Level{}, name)
	p.Tip(chart.Level{}, name)
	var svg struct {
		Label string   `xml:"aria-label,attr"`
		Texts []string `xml:"text"`
		Tips  []string `xml:"svg>path>title"`
	}
	if err := xml.Unmarshal([]byte(p.SVG()), &svg); err != nil || len(svg.Texts) < 4 || len(svg.Tips) != 1 {
		t.Fatalf("%v in %s", err, p.SVG())
	}
	for _, text := range slices.Concat(svg.Texts, svg.Tips, []string{svg.Label}) {
		if text != name {
			t.Errorf("it reads %q", text)
		}
	}
}
