package sections_test

import (
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/olekukonko/tablewriter/pkg/twwidth"
	"pgregory.net/rapid"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var (
	awkwardText = rapid.Custom(func(t *rapid.T) string {
		piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
			"word ", "x", "訓練", "🔥", "e\u0301", "❤\ufe0f", "\x1b[31m", "\n", "\t", "\r", "\u202e", "\xff", "%s", "   ",
		}))
		return strings.Repeat(strings.Join(rapid.SliceOfN(piece, 0, 4).Draw(t, "pieces"), ""), rapid.IntRange(1, 60).Draw(t, "repeats"))
	})
	awkwardFloat = rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), 0, 1}))
)

func TestAnyRunPrintsWithinAHundredColumns(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := func() string { return awkwardText.Draw(t, "text") }
		number := func() int64 { return rapid.Int64().Draw(t, "number") }
		float := func() *float64 { return new(awkwardFloat.Draw(t, "float")) }

		summary := Summarise()
		for range rapid.IntRange(1, 2).Draw(t, "recorders") {
			m := Manifest(text())
			m.Command, m.Closed = []string{text(), text()}, rapid.Bool().Draw(t, "closed")
			m.Exit = &trace.Exit{Signal: new(text()), WallNS: number(), CPUNS: number(), MaxRSSBytes: number()}
			m.Sources, m.Losses = map[string]string{text(): text()}, map[string]int64{text(): number()}
			m.Unmeasured = []trace.Unmeasured{{What: text(), Why: text(), Remedy: text()}}
			m.Overhead = trace.Overhead{BudgetPct: float(), ProbePct: float(), UnsampledPct: float()}
			summary.AddManifest(m)

			l := NewLoop(m.Host, 0).Train(number(), number(), number())
			l.Rows[2].Rank, l.Rows[2].DataNS = nil, new(number())
			c, w := Call(text(), number(), *float(), number()), Window("", number())
			c.Bytes, c.Direction, c.Failures, w.API, w.EstimatedCount = new(number()), new(text()), number(), c.API, *float()
			g := Sample(m.Host, text(), number(), *float())
			g.Name, g.IntervalNS, g.PowerW, g.MemoryUsedBytes = new(text()), number(), float(), new(number())
			g.EnergyJ, g.PowerLimitW, g.SMActivePct, g.SMClockMHz, g.TemperatureC, g.PCIeRXBytesPerS, g.PCIeTXBytesPerS = float(), float(), float(), float(), float(), float(), float()
			g.WorkSource, g.WorkIntervalNS, g.Xids, g.RemapState, g.ECCCorrected = new(text()), new(number()), new(text()), new(text()), new(number())
			summary.Add(trace.Rows{Steps: l.Rows, Calls: []trace.Call{c}, Windows: []trace.Window{w}, GPU: []trace.GPU{g}})
		}

		JSONOf(t, summary)
		if err := errors.Join(summary.WriteHTML(io.Discard), summary.WriteMarkdown(io.Discard)); err != nil {
			t.Fatal(err)
		}
		for line := range strings.SplitSeq(TextOf(t, summary), "\n") {
			if twwidth.Width(line) > 100 || utf8.RuneCountInString(line) > 100 {
				t.Fatalf("too wide: %q", line)
			}
			if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Fatalf("not printable: %q", line)
			}
		}
	})
}

func TestTheWidestRealisticRowsAreNotCut(t *testing.T) {
	t.Parallel()
	api := "cuLaunchCooperativeKernelMultiDevice"
	sampled, exact := Call(api, 123_456, 0.01, 123*Us), Call("cuMemcpyAsync", 999_999_999, 1, 12_345*Us)
	exact.Bytes, exact.Direction = new(int64(123<<40)), new("mixed")
	g := Sample("node1", "GPU-5a3f09c1-1c2d", Sec, 100)
	g.Name, g.PowerW, g.PowerLimitW, g.MemoryUsedBytes = new("NVIDIA RTX PRO 6000 Blackwell Server Edition"), new(1000.0), new(1200.0), new(int64(180<<30))
	g.SMActivePct, g.SMOccupancyPct, g.TensorActivePct, g.DRAMActivePct = g.BusyPct, g.BusyPct, g.BusyPct, g.BusyPct
	rows := trace.Rows{Calls: []trace.Call{sampled, exact}, Windows: []trace.Window{Window(api, 123_456)}, GPU: []trace.GPU{g}}
	WantText(t, Summarise(rows), "123 TiB mixed", "1000/1200 W 180 GiB")
}

func TestAnyHostRowsPrint(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := func() *string { return new(awkwardText.Draw(t, "text")) }
		number := func() *int64 { return new(rapid.Int64().Draw(t, "number")) }
		float := func() *float64 { return new(awkwardFloat.Draw(t, "float")) }
		summary, host := Summarise(), *text()
		for range 2 {
			h, p := HostSecond(host, *text(), *number()), PortSecond(host, *text(), *text(), *number())
			h.IntervalNS, h.CPUNS, h.RunQueueWaitNS, h.RSSBytes, h.OOMKills, h.CPUThrottledNS = *number(), number(), number(), number(), number(), number()
			h.CPUsAllowed, h.CPUCgroup, h.CPUQuota, h.Load1, h.CPUTemperatureC = text(), text(), float(), float(), float()
			p.IntervalNS, p.State, p.RateGbps, p.RXBytes, p.Errors = *number(), text(), float(), number(), number()
			summary.Add(trace.Rows{Host: []trace.Host{h}, Ports: []trace.Port{p}})
		}
		JSONOf(t, summary)
		for line := range strings.SplitSeq(TextOf(t, summary), "\n") {
			if twwidth.Width(line) > 100 || strings.Contains(line, "\x1b") {
				t.Fatalf("not fit to print: %q", line)
			}
		}
	})
}
