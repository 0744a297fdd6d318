package main

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"
)

const (
	dailyBytesTarget = 50e6
	// After five minutes, stacks are sampled at this share of the rate of a job's first steps.
	settledStacks = 0.1
	secondsADay   = 24 * 60 * 60
)

var (
	callsInEachPhase = workload{title: "Calls in each phase", loop: "calls_in_each_phase", ranks: 1, cuda: stepped, turn: 10}

	tablesByStep   = []string{"steps", "spans", "calls", "metrics"}
	tablesBySecond = []string{"windows", "gpu", "host", "ports", "stacks"}
	// These have rows only for a capture.
	tablesByCapture = []string{"kernels", "idle", "operators"}
)

// footprint is what a stretch of a run added to each table.
type footprint struct {
	steps, seconds float64
	bytes          map[string]float64
}

func (b *bench) disk() {
	// At one step a second these calls are near the most that the budget counts exactly.
	exact := b.marginalFootprint(callsInEachPhase, false, "--budget", "100%")
	// Flat out, that loop's waits would leave no budget for windows.
	sampled := b.marginalFootprint(steppedLaunches, true)
	b.page.heading("Disk")
	b.page.text(`A loop with 200 launches, two copies and a synchronize in each of four phases, run flat out and scaled to a day at
one step a second. Sizes are a long run's less a short one's, since a day dilutes the files' fixed part. Bytes a
step are from %.0f steps with every call counted; bytes a second are from %.0f s of sampling a thread that only
launches. Longer steps and a real GPU's readings have more digits that vary, so they compress worse.`, exact.steps, sampled.seconds)
	b.page.table("Table", "Bytes", "A rank a day", "Target")
	var daily float64
	row := func(table string, bytes float64, unit string) {
		daily += bytes * secondsADay
		b.page.row("`"+table+"`", fmt.Sprintf("%.0f a %s", bytes, unit), megabytes(bytes*secondsADay), "")
	}
	for _, table := range tablesByStep {
		row(table, exact.bytes[table]/exact.steps, "step")
	}
	// The thread that only launches runs no Python.
	sampled.bytes["stacks"] = exact.bytes["stacks"] / exact.seconds * sampled.seconds * settledStacks
	for _, table := range tablesBySecond {
		row(table, sampled.bytes[table]/sampled.seconds, "second")
	}
	b.page.row(fmt.Sprintf("All, at most %.0f MB", dailyBytesTarget/1e6), "", megabytes(daily), metIf(daily <= dailyBytesTarget))
}

func (b *bench) marginalFootprint(w workload, sampled bool, flags ...string) footprint {
	// Long enough for every table to have rows.
	const least = 2 * time.Second
	short := b.footprint(w, least, sampled, flags)
	long := b.footprint(w, 2*least+b.scaled(8*time.Second), sampled, flags)
	for table := range long.bytes {
		long.bytes[table] -= short.bytes[table]
	}
	return footprint{long.steps - short.steps, long.seconds - short.seconds, long.bytes}
}

func (b *bench) footprint(w workload, length time.Duration, sampled bool, flags []string) footprint {
	j := b.startProfiled(w, flags...)
	defer j.close()
	start := time.Now()
	j.work(length)
	f := footprint{float64(j.done), time.Since(start).Seconds(), map[string]float64{}}
	b.finishProfiled(j, sampled)
	run := os.DirFS(j.path(runDir))
	for _, file := range must(fs.Glob(run, "*/*.parquet")) {
		table := path.Dir(file)
		if !slices.Contains(slices.Concat(tablesByStep, tablesBySecond, tablesByCapture), table) {
			failf("cannot tell how the %s table grows; list it in disk.go", table)
		}
		f.bytes[table] += float64(must(fs.Stat(run, file)).Size())
	}
	return f
}
