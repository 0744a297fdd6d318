package main

import (
	"fmt"
	"slices"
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
	return nil
}

func (b *bench) timeRun(l *launch) (time.Duration, error) {
	start := time.Now()
	_, err := outputOf(b.commandFor(l))
	return time.Since(start), err
}
