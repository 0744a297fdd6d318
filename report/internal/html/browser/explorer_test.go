package browser_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/serve"
	"github.com/gpuprof/gpuprof/report/watch"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	hourOfSteps, stalledStep = 36_000, 20_011
	plotArea                 = "#chart .u-over"
	// hostileFunction would run, if it were taken for markup.
	hostileFunction = "<img src=x onerror=f()>"
)

// recordAnHour writes two ranks of four. In one step rank 2 waits 900 ms for data, and the others wait for it.
func recordAnHour(t *testing.T, dir, host string, firstRank int32) {
	start, random := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), rand.New(rand.NewPCG(1, uint64(firstRank)))
	about := func(d time.Duration) *int64 { return new(int64(d) + random.Int64N(int64(d)/20)) }
	var steps []trace.Step
	var stacks []trace.Stack
	for rank := firstRank; rank < firstRank+2; rank++ {
		process := trace.Process{Origin: trace.Origin{RunID: "hour", Host: host}, PID: 100 + rank, Rank: &rank}
		sampled := func(first, last int64, phase, function string) trace.Stack {
			return trace.Stack{
				Process: process, Role: trace.MainThread, TrainerPID: process.PID, StepKind: new(trace.Train), Step: &first, LastStep: &last,
				Steps: last - first + 1, Phase: phase, Slow: first == last, Count: 9, SampledNS: 9e8,
				Functions: []string{"main", function}, Files: []string{"train.py", "data.py"}, Lines: []int64{7, 41},
			}
		}
		for n := range int64(hourOfSteps) {
			row := trace.Step{
				Process: process, Kind: trace.Train, Step: n, Start: start.Add(time.Duration(n) * 100 * time.Millisecond), WorldSize: new(int32(4)),
				DataNS: about(2 * time.Millisecond), ForwardNS: about(30 * time.Millisecond), BackwardNS: about(60 * time.Millisecond), CommNS: about(5 * time.Millisecond),
			}
			if n == stalledStep && rank == 2 {
				*row.DataNS, stacks = 9e8, append(stacks, sampled(n, n, "data", "fetch_shard"))
			} else if n == stalledStep {
				*row.CommNS, stacks = 9.1e8, append(stacks, sampled(n, n, "comm", hostileFunction))
			} else if n%100 == 0 {
				stacks = append(stacks, sampled(n, n+99, "forward", "forward"))
			}
			row.DurationNS = *row.DataNS + *row.ForwardNS + *row.BackwardNS + *row.CommNS
			steps = append(steps, row)
		}
	}
	WriteTable(t, dir, "steps", host, steps)
	WriteTable(t, dir, "stacks", host, stacks)
	manifest, _ := json.Marshal(trace.Manifest{
		FormatVersion: 1, RunID: "hour", Host: host, Recorder: host, Closed: true, StartedAt: start, UpdatedAt: start.Add(time.Hour),
	})
	Must(t, os.WriteFile(filepath.Join(dir, "manifest-"+host+".json"), manifest, 0o644))
}

// wantTheStallToBeFound goes from the whole run to its one slow step, by pointer and then by keys.
func (b *browser) wantTheStallToBeFound() {
	const stall = "slowest: step 20,011, rank 2 on b, 1.0"
	at := float64(stalledStep) / hourOfSteps
	b.awaitText("#shown", "whole run", "A triangle marks")
	b.mouse(input.DispatchMouseEventTypeMouseMoved, plotArea, at)
	b.awaitText("#tip", stall, "steps 19,968 to 20,223: mean 10")
	// The slowest step is drawn up to the top, where a mean of 256 steps would be far below.
	b.want(fmt.Sprintf(`(canvas => [%v, 0.2].map(share => {
		const area = document.querySelector(%q); return canvas.getContext("2d").getImageData(area.offsetLeft + share * area.clientWidth, 25, 1, 1).data[3] > 200
	}))(document.querySelector("#chart canvas"))`, 20_096.0/hourOfSteps, plotArea), "true,false")

	b.drag(plotArea, at-0.02, at+0.02)
	b.awaitText("#shown", "Showing steps 19,")
	b.awaitText("#choices", "Slowest steps here 20,011: 1.0")
	var from, to float64
	_, _ = fmt.Sscan(b.value(`["from", "to"].map(id => document.getElementById(id).value).join(" ")`), &from, &to)
	at = (stalledStep + 0.5 - from) / (to + 1 - from)
	b.drag(plotArea, at, at)
	b.awaitText("#step", "Step 20,011", "rank 0 on a", "rank 3 on b", "900 ms", "910 ms",
		"Python stacks of rank 2 on b", "fetch_shard, data.py:41 from main, train.py:7 data 100% From 9 samples in this step", "not captured")
	b.click("#step tbody button")
	b.awaitText("#step", "Python stacks of rank 0 on a", hostileFunction)

	link := b.value("location.href")
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(link))
	b.awaitText("#step", "Step 20,011")
	b.awaitText("#shown", "Showing steps 19,")

	b.click("#close")
	b.press(kb.Escape)
	b.awaitText("#shown", "whole run")
	b.press(kb.Home + strings.Repeat(kb.ArrowRight, stalledStep/256))
	b.awaitText("#tip", stall)
	b.press("+")
	b.awaitText("#shown", "Showing steps 15,512 to 24,510")
	b.awaitText("#tip", stall)
	b.press(kb.Enter)
	b.awaitText("#step", "fetch_shard")
	b.value("history.back()")
	b.await(`document.querySelector("#step").innerText == ""`)
}

func TestExploringAnHoursRunInTwoDirectories(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	parts := []string{filepath.Join(root, "a"), filepath.Join(root, "b")}
	recordAnHour(t, parts[0], "a", 0)
	recordAnHour(t, parts[1], "b", 2)
	file := saved(t, Load(t, parts...))

	b := openBrowser(t, file)
	b.wantTheStallToBeFound()
	b.value(`location.hash = "from=100&to=103&step=101"`)
	b.awaitText("#shown", "This file keeps a point for every 2 steps")
	b.wantFitForAPhone()
	b.click("#whole")
	b.awaitText("#shown", "whole run")
	b.swipe(plotArea, 0.5, 0.75)
	b.awaitText("#shown", "Showing steps 1")
	b.do(chromedp.EmulateViewport(1240, 900))
	b.wantOnlyRequestsTo(file)

	address, _ := serving(t, serve.Options{Dirs: []string{root}, Newest: true})
	b.do(chromedp.Navigate(address.String()))
	b.wantTheStallToBeFound()
	b.value(`location.hash = "from=100&to=103&step=101"`)
	b.awaitText("#step", "From 9 samples in steps 100 to 199", "forward, data.py:41")
	b.mouse(input.DispatchMouseEventTypeMouseMoved, plotArea, 0.3)
	b.awaitText("#tip", "step 101: mean")
	b.want(`document.querySelectorAll(".finding").length`, "0")

	byParts, _ := serving(t, serve.Options{Dirs: []string{parts[1], parts[0]}})
	listed, _ := serving(t, serve.Options{Dirs: []string{root}})
	for _, text := range []string{fetch(t, byParts.String()), fetch(t, listed.String()+"?run=b")} {
		WantPhrases(t, text, "36,000 steps in each of 4 processes")
	}
	var lines strings.Builder
	Must(t, watch.Run(t.Context(), root, &lines))
	if watched := lines.String(); strings.Contains(watched, "missing_ranks") || !strings.Contains(watched, "FINISHED") {
		t.Errorf("watch printed %s", watched)
	}

	b.turnScriptsOff()
	b.do(chromedp.Navigate(file))
	WantPhrases(t, b.value(visibleCharts), "Step time over the run")
	WantPhrases(t, b.text("#steps"), "36,000 steps in each of 4 processes")
	WantPhrases(t, b.value(`document.querySelector("#course").textContent`), "slowest: step 20,011, rank 2 on b")
}

func TestEachLaunchHasAChartOfItsOwn(t *testing.T) {
	t.Parallel()
	first, second := NewLoop("node1", 0), NewLoop("node1", 1)
	first.ID.Rank, second.ID.Rank, second.Now = nil, nil, Sec
	steps := slices.Concat(first.Train(Times(12, 10*Ms)...).Rows, second.Train(Times(12, 50*Ms)...).Rows)
	dir := Record(t, t.TempDir(), Manifest("node1"), trace.Rows{Steps: steps})
	address, _ := serving(t, serve.Options{Dirs: []string{dir}})
	b := openBrowser(t, "about:blank")
	for _, page := range []string{saved(t, Load(t, dir)), address.String()} {
		b.do(chromedp.Navigate(page))
		b.awaitText("#choices", "0: 50.0 ms")
		b.focus("#launch")
		b.press(kb.ArrowUp)
		b.awaitText("#choices", "0: 10.0 ms")
		b.click("#slow-1")
		b.awaitText("#step", "10.0 ms")
		b.want(`document.querySelectorAll("#step .phases tbody tr").length`, "1")
		b.value(`location.hash = "step=99"`)
		b.awaitText("#step", "There is no such step")
	}
}

func TestTheChartIsOnTheGPUsClockAndAStepOpensOnBoth(t *testing.T) {
	t.Parallel()
	dir := CardJob{Steps: 1001, WaitsEvery: 10, SampledEvery: 2}.Record(t, t.TempDir())
	address, _ := serving(t, serve.Options{Dirs: []string{dir}})
	b := openBrowser(t, "about:blank")
	for _, page := range []string{saved(t, Load(t, dir)), address.String()} {
		b.do(chromedp.Navigate(page))
		b.awaitText("#shown", "whole run", "Times are on the GPU's clock.")
		b.value(`location.hash = "from=0&to=999&step=8"`)
		b.awaitText("#shown", "Showing steps 0 to 999", "Times are on the GPU's clock.")
		b.awaitText("#step", "rank 0 91.0 ms 1.00 ms 30.0 ms 60.0 ms", "Host's clock", "rank 0 2.00 ms 1.00 ms 500 µs 500 µs")
		b.focus("#chart")
		b.press(kb.Home)
		b.awaitText("#tip", "steps 0 to 3: mean 91.0 ms", "forward 30.0 ms, backward 60.0 ms", "2 of 4 steps had phases")
		b.click("#later")
		b.awaitText("#step", "Step 9", "rank 0 91.0 ms", "rank 0 892 ms", "phases were not timed on the GPU's clock")
		b.wantFitForAPhone()
		b.do(chromedp.EmulateViewport(1240, 900))
		b.value(`location.hash = "step=1000"`)
		b.awaitText("#step", "Step 1,000", "rank 0 2.00 ms", "Phases are time on the host.")
	}
}
