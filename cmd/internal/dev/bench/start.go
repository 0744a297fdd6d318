package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

const startTargetMS = 300

func (b *bench) startAndExit() {
	added := make([]float64, max(int(21*b.scale), 5))
	for i := range added {
		l := b.prepare(workload{ranks: 1})
		l.argv = []string{"true"}
		bare := b.timeRun(l)
		added[i] = (b.timeRun(b.profile(l, "--probes", "ebpf")) - bare).Seconds() * 1e3
		// The recorder outlives the command while its probes detach.
		time.Sleep(200 * time.Millisecond)
	}
	usual := medianOf(added)
	b.page.heading("Start and exit")
	b.page.table("Command", "Runs", "Median added", "Most added", fmt.Sprintf("Median at most %d ms", startTargetMS))
	b.page.row("`gpuprof run -- true`",
		len(added), fmt.Sprintf("%.0f ms", usual), fmt.Sprintf("%.0f ms", slices.Max(added)),
		metIf(usual <= startTargetMS))
	b.programStarts()
}

// programStarts times a script's short commands, each of which loads the hook's library.
func (b *bench) programStarts() {
	const script = `began=$(date +%s%N); for _ in $(seq $0); do "$@"; done; echo $((($(date +%s%N) - began) / $0))`
	b.page.table("A script starts", "Bare", "Added to each", "Ratio")
	for _, program := range []struct {
		title string
		args  []string
	}{
		{"`true`", []string{"500", "/bin/true"}},
		{"`python -c pass`", []string{"30", b.python, "-c", "pass"}},
	} {
		var bare, added []float64
		for range max(int(9*b.scale), 3) {
			l := b.prepare(workload{ranks: 1})
			l.argv = append([]string{"sh", "-c", script}, program.args...)
			without := b.printedMS(l)
			with := b.printedMS(b.profile(l, "--probes", "auto"))
			bare, added = append(bare, without), append(added, with-without)
		}
		usual, more := medianOf(bare), medianOf(added)
		b.page.row(program.title, fmt.Sprintf("%.2f ms", usual), fmt.Sprintf("%.2f ms", more), fmt.Sprintf("%.2f", 1+more/usual))
	}
}

// printedMS runs a command that prints a time in nanoseconds.
func (b *bench) printedMS(l *launch) float64 {
	return must(strconv.ParseFloat(b.runToEnd(l), 64)) / 1e6
}

func (b *bench) timeRun(l *launch) time.Duration {
	start := time.Now()
	b.runToEnd(l)
	return time.Since(start)
}
