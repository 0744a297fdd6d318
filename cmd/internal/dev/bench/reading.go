package main

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"syscall"
	"time"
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

func (b *bench) read(argv ...string) timedRead {
	command, start := b.command(argv...), time.Now()
	output := must(outputOf(command))
	peakRSS := command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	return timedRead{output, time.Since(start).Seconds(), float64(peakRSS)}
}

// readInTurn gives each command's last read, with the median of its times. beforeRound may be nil.
func (b *bench) readInTurn(beforeRound func(), commands ...[]string) []timedRead {
	reads, seconds := make([]timedRead, len(commands)), make([][]float64, len(commands))
	for range readingRounds {
		if beforeRound != nil {
			beforeRound()
		}
		for i, command := range commands {
			reads[i] = b.read(command...)
			seconds[i] = append(seconds[i], reads[i].seconds)
			reads[i].seconds = medianOf(seconds[i])
		}
	}
	return reads
}

// reading uses a run with no spans or calls. Those would add time in proportion to their rows.
func (b *bench) reading() {
	dir, steps := b.path("large"), max(int(largeSteps*b.scale), 100)
	check(writeLargeRun(dir, largeNodes, steps))
	view := fmt.Sprintf("CREATE VIEW steady AS FROM '%s/steps/*.parquet' WHERE kind = 'train' AND step > 0;", dir)
	reads := b.readInTurn(nil,
		[]string{b.gpuprof, "report", "--format", "json", dir}, []string{b.duckDB, "-csv", "-c", view + percentilesSQL})
	ours, theirs := reads[0], reads[1]
	b.wantSameP99(ours.output, view)
	page := b.read(b.gpuprof, "report", "--format", "html", dir)
	longer := b.readLonger(dir, 10*steps)
	seconds, duckDB := ours.seconds, theirs.seconds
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
}

// wantSameP99 keeps a fast wrong answer from counting.
func (b *bench) wantSameP99(report, view string) {
	exact := b.output(b.duckDB, "-csv", "-noheader", "-c", view+"SELECT quantile_disc(duration_ns, 0.99) FROM steady")
	ours := parseReport(report).Steps.Duration.P99NS
	if !(math.Abs(ours/must(strconv.ParseFloat(exact, 64))-1) <= 0.01) {
		failf("the report's p99 is %v, and DuckDB's %s", ours, exact)
	}
}

func (b *bench) readLonger(dir string, steps int) timedRead {
	if b.keep {
		dir += "r"
	} else {
		defer func() { _ = os.RemoveAll(dir) }()
		_ = os.RemoveAll(dir)
	}
	check(writeLargeRun(dir, largeNodes, steps))
	return b.read(b.gpuprof, "report", "--format", "html", dir)
}
