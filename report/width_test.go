package report_test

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
	rapid.Check(t, func(t *rapid.T) {
		text := func() string { return awkwardText.Draw(t, "text") }
		number := func() int64 { return rapid.Int64().Draw(t, "number") }
		float := func() *float64 { return new(awkwardFloat.Draw(t, "float")) }

		summary := summarise()
		for range rapid.IntRange(1, 2).Draw(t, "recorders") {
			m := manifest(text())
			m.Command, m.Closed = []string{text(), text()}, rapid.Bool().Draw(t, "closed")
			m.Exit = &trace.Exit{Signal: new(text()), WallNS: number(), CPUNS: number(), MaxRSSBytes: number()}
			m.Sources, m.Losses = map[string]string{text(): text()}, map[string]int64{text(): number()}
			m.Unmeasured = []trace.Unmeasured{{What: text(), Why: text(), Remedy: text()}}
			m.Overhead = trace.Overhead{BudgetPct: float(), ProbePct: float(), UnsampledPct: float()}
			summary.AddManifest(m)

			l := newLoop(m.Host, 0).train(number(), number(), number())
			l.rows[2].Rank, l.rows[2].DataNS = nil, new(number())
			c, w := call(text(), number(), *float(), number()), window("", number())
			c.Bytes, c.Direction, c.Failures, w.API, w.EstimatedCount = new(number()), new(text()), number(), c.API, *float()
			g := sample(m.Host, text(), number(), *float())
			g.Name, g.IntervalNS, g.PowerW, g.MemoryUsedBytes = new(text()), number(), float(), new(number())
			g.EnergyJ, g.PowerLimitW, g.SMActivePct, g.SMClockMHz, g.TemperatureC, g.PCIeRXBytesPerS, g.PCIeTXBytesPerS = float(), float(), float(), float(), float(), float(), float()
			g.WorkSource, g.WorkIntervalNS, g.Xids, g.RemapState, g.ECCCorrected = new(text()), new(number()), new(text()), new(text()), new(number())
			summary.Add(trace.Rows{Steps: l.rows, Calls: []trace.Call{c}, Windows: []trace.Window{w}, GPU: []trace.GPU{g}})
		}

		jsonOf(t, summary)
		if err := errors.Join(summary.WriteHTML(io.Discard), summary.WriteMarkdown(io.Discard)); err != nil {
			t.Fatal(err)
		}
		for line := range strings.SplitSeq(textOf(t, summary), "\n") {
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
	api := "cuLaunchCooperativeKernelMultiDevice"
	sampled, exact := call(api, 123_456, 0.01, 123*us), call("cuMemcpyAsync", 999_999_999, 1, 12_345*us)
	exact.Bytes, exact.Direction = new(int64(123<<40)), new("mixed")
	g := sample("node1", "GPU-5a3f09c1-1c2d", s, 100)
	g.Name, g.PowerW, g.PowerLimitW, g.MemoryUsedBytes = new("NVIDIA RTX PRO 6000 Blackwell Server Edition"), new(1000.0), new(1200.0), new(int64(180<<30))
	g.SMActivePct, g.SMOccupancyPct, g.TensorActivePct, g.DRAMActivePct = g.BusyPct, g.BusyPct, g.BusyPct, g.BusyPct
	rows := trace.Rows{Calls: []trace.Call{sampled, exact}, Windows: []trace.Window{window(api, 123_456)}, GPU: []trace.GPU{g}}
	wantText(t, summarise(rows), "123 TiB mixed", "1000/1200 W 180 GiB")
}
