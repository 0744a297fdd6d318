package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bench/stats"
)

const (
	largeNodes, largeSteps, readingRounds       = 128, 10_000, 3
	duckDBTarget, memoryTarget, htmlBytesTarget = 2, 500e6, 5e6
	// Ten times the steps may take this many times the time and the memory.
	longerTimeTarget, longerMemoryTarget = 12, 1.25
)

// percentilesSQL has the report's distributions: the step's and each phase's, and those of each rank.
const percentilesSQL = `
SELECT quantile_disc(COLUMNS('(duration|data|forward|backward|optimizer|gpu_wait|other)_ns'), [0.5, 0.95, 0.99]) FROM steady;
SELECT rank, quantile_disc(duration_ns, [0.5, 0.95, 0.99]), median(COLUMNS('(data|forward|backward|optimizer|gpu_wait|other)_ns')) FROM steady GROUP BY rank;`

// timedRead is what a command that reads a run printed, and what it took.
type timedRead struct {
	output           string
	seconds, peakRSS float64
}

func (b *bench) read(argv ...string) (r timedRead, err error) {
	command, start := b.command(argv...), time.Now()
	if r.output, err = outputOf(command); err == nil {
		r.seconds = time.Since(start).Seconds()
		r.peakRSS = float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10)
	}
	return r, err
}

// reading uses a run with no spans or calls. Those would add time in proportion to their rows.
func (b *bench) reading() error {
	dir, steps := b.path("large"), max(int(largeSteps*b.scale), 100)
	if err := writeLargeRun(dir, largeNodes, steps); err != nil {
		return err
	}
	view := fmt.Sprintf("CREATE VIEW steady AS FROM '%s/steps/*.parquet' WHERE kind = 'train' AND step > 0;", dir)
	var ours, theirs timedRead
	var ourTimes, theirTimes []float64
	var err error
	for range readingRounds {
		if ours, err = b.read(b.gpuprof, "report", "--format", "json", dir); err != nil {
			return err
		}
		if theirs, err = b.read(b.duckDB, "-csv", "-c", view+percentilesSQL); err != nil {
			return err
		}
		ourTimes, theirTimes = append(ourTimes, ours.seconds), append(theirTimes, theirs.seconds)
	}
	if err := b.wantSameP99(ours.output, view); err != nil {
		return err
	}
	page, err := b.read(b.gpuprof, "report", "--format", "html", dir)
	if err != nil {
		return err
	}
	longer, err := b.readLonger(dir, 10*steps)
	if err != nil {
		return err
	}
	seconds, duckDB := stats.Median(ourTimes), stats.Median(theirTimes)
	b.page.heading("Reading a large run")
	b.page.text(`%d ranks of %d made-up steps, with a sample of each card and node a second, and no spans or calls. DuckDB
works out the step's, the phases' and each rank's percentiles, from the steps alone. Times are medians of %d, taken in turn.`, largeNodes*ranksANode, steps, readingRounds)
	b.page.table("Figure", "gpuprof", "Against", "Target", "")
	b.page.row("Time",
		fmt.Sprintf("%.1f s", seconds), fmt.Sprintf("DuckDB's %.1f s: %.2f", duckDB, seconds/duckDB), duckDBTarget,
		metIf(seconds <= duckDBTarget*duckDB))
	b.page.row("Memory",
		megabytes(max(ours.peakRSS, page.peakRSS)), "DuckDB's "+megabytes(theirs.peakRSS), megabytes(memoryTarget),
		metIf(max(ours.peakRSS, page.peakRSS) <= memoryTarget))
	// The page reads the steps twice more: for its chart, and for those that can be opened.
	b.page.row("Time for the HTML",
		fmt.Sprintf("%.1f s", page.seconds), fmt.Sprintf("DuckDB's %.1f s: %.2f", duckDB, page.seconds/duckDB), duckDBTarget,
		metIf(page.seconds <= duckDBTarget*duckDB))
	b.page.row("Time for the HTML, ten times the steps",
		fmt.Sprintf("%.1f s", longer.seconds), fmt.Sprintf("%.1f", longer.seconds/page.seconds), longerTimeTarget,
		metIf(longer.seconds <= longerTimeTarget*page.seconds))
	b.page.row("Memory, ten times the steps",
		megabytes(longer.peakRSS), fmt.Sprintf("%.2f", longer.peakRSS/page.peakRSS), longerMemoryTarget,
		metIf(longer.peakRSS <= min(longerMemoryTarget*page.peakRSS, memoryTarget)))
	b.page.row("HTML",
		megabytes(float64(len(page.output))), "ten times the steps: "+megabytes(float64(len(longer.output))),
		megabytes(htmlBytesTarget), metIf(max(len(page.output), len(longer.output)) < htmlBytesTarget))
	return nil
}

// wantSameP99 keeps a fast wrong answer from counting.
func (b *bench) wantSameP99(report, view string) error {
	var ours struct {
		Steps struct {
			Duration struct {
				P99NS float64 `json:"p99_ns"`
			}
		}
	}
	text, err := b.output(b.duckDB, "-csv", "-noheader", "-c", view+"SELECT quantile_disc(duration_ns, 0.99) FROM steady")
	if err != nil {
		return err
	}
	exact, _ := strconv.ParseFloat(text, 64)
	_ = json.Unmarshal([]byte(report), &ours)
	if !(math.Abs(ours.Steps.Duration.P99NS/exact-1) <= 0.01) {
		return fmt.Errorf("the report's p99 is %v, and DuckDB's %s", ours.Steps.Duration.P99NS, text)
	}
	return nil
}

func (b *bench) readLonger(dir string, steps int) (timedRead, error) {
	if b.keep {
		dir += "r"
	} else {
		defer func() { _ = os.RemoveAll(dir) }()
		_ = os.RemoveAll(dir)
	}
	if err := writeLargeRun(dir, largeNodes, steps); err != nil {
		return timedRead{}, err
	}
	return b.read(b.gpuprof, "report", "--format", "html", dir)
}
