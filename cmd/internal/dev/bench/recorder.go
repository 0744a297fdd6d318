package main

import (
	"fmt"
	"time"
)

const (
	recorderCPUTarget = 0.015
	recorderRSSTarget = 100e6
)

// recorder measures a run's first minutes, when files are written most often.
func (b *bench) recorder() {
	j := b.startUnpinned(eightRanks)
	defer j.close()
	h := helpersOf(j)
	j.work(4 * warmUp)
	paced, flatOut := b.load(j, h, 100*time.Millisecond), b.load(j, h, 0)
	b.finishProfiled(j, true)

	b.page.heading("The recorder")
	b.page.text(`The recorder and its GPU sampler together, for 8 ranks on 8 stand-in GPUs, with 1,000 launches a step. Pages that
the two share count twice. The targets are %.1f%% of one core and %.0f MB.`, 100*recorderCPUTarget, recorderRSSTarget/1e6)
	b.page.table("Pace", "Steps a second a rank", "CPU, of one core", "Target", "Peak RSS", "Target")
	row := func(pace string, l load) {
		b.page.row(pace, fmt.Sprintf("%.1f", l.stepsPerSecond), percent(l.cpu), metIf(l.cpu <= recorderCPUTarget),
			megabytes(l.peakRSS), metIf(l.peakRSS <= recorderRSSTarget))
	}
	row("A step every 100 ms", paced)
	row("Flat out", flatOut)
}

type load struct{ stepsPerSecond, cpu, peakRSS float64 }

// load measures the helpers while the job takes at most one step in each period.
func (b *bench) load(j *job, h helpers, period time.Duration) load {
	before := h.usage()
	start, steps := time.Now(), 0
	for time.Since(start) < b.scaled(20*time.Second) {
		j.take(1)
		steps++
		time.Sleep(time.Until(start.Add(time.Duration(steps) * period)))
	}
	after, seconds := h.usage(), time.Since(start).Seconds()
	return load{float64(steps) / seconds, (after.cpuSeconds - before.cpuSeconds) / seconds, after.peakRSS}
}

// startUnpinned profiles a job whose ranks may use every core.
func (b *bench) startUnpinned(w workload, flags ...string) *job {
	l := b.prepare(w)
	l.env["BENCH_CORE"] = ""
	return b.startReady(b.profile(l, flags...))
}
