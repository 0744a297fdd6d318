package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bench/stats"
)

const startTargetMS = 300

func (b *bench) startAndExit() error {
	added := make([]float64, max(int(21*b.scale), 5))
	for i := range added {
		l, err := b.prepare(workload{ranks: 1})
		if err != nil {
			return err
		}
		l.argv = []string{"true"}
		bare, err := b.timeRun(l)
		if err != nil {
			return err
		}
		b.profile(l, "--probes", "ebpf")
		profiled, err := b.timeRun(l)
		if err != nil {
			return err
		}
		added[i] = (profiled - bare).Seconds() * 1e3
		// The recorder outlives the command while its probes detach.
		time.Sleep(200 * time.Millisecond)
	}
	median := stats.Median(added)
	b.page.heading("Start and exit")
	b.page.table("Command", "Runs", "Median added", "Most added", fmt.Sprintf("Median at most %d ms", startTargetMS))
	b.page.row("`gpuprof run -- true`",
		len(added), fmt.Sprintf("%.0f ms", median), fmt.Sprintf("%.0f ms", slices.Max(added)),
		metIf(median <= startTargetMS))
	return b.programStarts()
}

// programStarts times a script's short commands, each of which loads the hook's library.
func (b *bench) programStarts() error {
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
			l, err := b.prepare(workload{ranks: 1})
			if err != nil {
				return err
			}
			l.argv = append([]string{"sh", "-c", script}, program.args...)
			without, errBare := b.printedMS(l)
			b.profile(l, "--probes", "auto")
			with, errProfiled := b.printedMS(l)
			if err := cmp.Or(errBare, errProfiled); err != nil {
				return err
			}
			bare, added = append(bare, without), append(added, with-without)
		}
		usual, more := stats.Median(bare), stats.Median(added)
		b.page.row(program.title, fmt.Sprintf("%.2f ms", usual), fmt.Sprintf("%.2f ms", more), fmt.Sprintf("%.2f", 1+more/usual))
	}
	return nil
}

// printedMS runs a command that prints a time in nanoseconds.
func (b *bench) printedMS(l *launch) (float64, error) {
	text, err := outputOf(b.commandFor(l))
	if err != nil {
		return 0, err
	}
	ns, err := strconv.ParseFloat(text, 64)
	return ns / 1e6, err
}

func (b *bench) timeRun(l *launch) (time.Duration, error) {
	start := time.Now()
	_, err := outputOf(b.commandFor(l))
	return time.Since(start), err
}
