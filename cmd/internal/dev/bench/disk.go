package main

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

const (
	// After five minutes, stacks are sampled at this share of the rate of a job's first steps.
	settledStacks = 0.1
	secondsADay   = 24 * 60 * 60
)

var (
	callsInEachPhase = workload{title: "Calls in each phase", loop: "calls_in_each_phase", cuda: stepped, turn: 10}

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
	exact := b.footprint(callsInEachPhase, false, "--budget", "100%")
	// Flat out, that loop's waits would leave no budget for windows.
	sampled := b.footprint(steppedLaunches, true)
	// The thread that only launches runs no Python.
	sampled.bytes["stacks"] = exact.bytes["stacks"] / exact.seconds * sampled.seconds * settledStacks
	figures("Disk", `A rank's day at one step a second, scaled from a loop run flat out, with 200 launches, two copies
and a synchronize in each of four phases. Sizes are a long run's less a short one's, since a day dilutes the files'
fixed part. Bytes a step are from %.0f steps with every call counted; bytes a second are from %.0f s of sampling a
thread that only launches. Longer steps and a real GPU's readings have more digits that vary, so they compress worse.`,
		exact.steps, sampled.seconds)
	var daily float64
	add := func(table string, bytes float64, unit string) {
		daily += bytes * secondsADay
		figure(fmt.Sprintf("`%s`, at %.0f bytes a %s", table, bytes, unit), megabytes(bytes*secondsADay))
	}
	for _, table := range tablesByStep {
		add(table, exact.bytes[table]/exact.steps, "step")
	}
	for _, table := range tablesBySecond {
		add(table, sampled.bytes[table]/sampled.seconds, "second")
	}
	atMost("All", megabytes, daily, 50e6)
}

// footprint subtracts a short run from a long one.
func (b *bench) footprint(w workload, sampled bool, flags ...string) footprint {
	f := footprint{bytes: map[string]float64{}}
	add := func(sign float64, length time.Duration) {
		j := b.prepare(w).profile(flags...).start()
		start := time.Now()
		j.work(length)
		f.steps += sign * float64(j.done)
		f.seconds += sign * time.Since(start).Seconds()
		j.finish(sampled)
		run := os.DirFS(j.path(runDir))
		for _, file := range must(fs.Glob(run, "*/*.parquet")) {
			table := path.Dir(file)
			require(slices.Contains(slices.Concat(tablesByStep, tablesBySecond, tablesByCapture), table),
				"cannot tell how the %s table grows; list it in disk.go", table)
			f.bytes[table] += sign * float64(must(fs.Stat(run, file)).Size())
		}
	}
	// Long enough for every table to have rows.
	const least = 2 * time.Second
	add(-1, least)
	add(1, 2*least+b.scaled(8*time.Second))
	require(f.steps > 0, "the long run did no more than the short one; run this on an idle machine")
	return f
}

// writes has the writer's own benchmark pass a day on a simulated clock, and adds the live file of a real job.
func (b *bench) writes() {
	const writer = "github.com/gpuprof/gpuprof/tracer/internal/rundir"
	figures("Writes", `A day at one step a second, with real files and a simulated clock. A publication is one create,
one fsync and one rename. The pace of a run's first minutes is what all of it would otherwise have. The live views' file
is appended to once a second; its bytes are from a real job.`)
	for _, w := range []workload{callsInEachPhase, eightRanks} {
		text := b.output("go", "test", "-run=^$", fmt.Sprintf("-bench=Day/^%d_", w.ranks()), "-benchtime=1x", writer)
		metric := func(unit string) float64 {
			found := regexp.MustCompile(`(\S+) ` + unit).FindStringSubmatch(text)
			require(found != nil && found[1] != "0", "the writer's benchmark gave no %s:\n%s", unit, text)
			return decode[float64](found[1])
		}
		tables, live := metric("GB-written")*1e9, b.feedBytesASecond(w)*secondsADay
		kept := megabytes(metric("MB-kept") * 1e6)
		figure(fmt.Sprintf("Kept for %d ranks, in %.0f files", w.ranks(), metric("files")), kept)
		atMost("Written, with the live file's "+megabytes(live), megabytes, tables+live, 2e9)
		figure("Publications", metric("publications"))
		atMost("Their share of the first minutes' pace", number, metric("of-young-pace"), 1.0/3)
	}
}

func (b *bench) feedBytesASecond(w workload) float64 {
	const settling, measured = 6, 15
	j := b.prepare(w).profile().start()
	sizeAfter := func(steps int) int64 {
		for range steps {
			j.take(1)
			time.Sleep(time.Second)
		}
		paths := must(filepath.Glob(filepath.Join(j.path(runDir), ".live-*")))
		require(len(paths) == 1, "the run has no live file")
		return must(os.Stat(paths[0])).Size()
	}
	before, after := sizeAfter(settling), sizeAfter(measured)
	j.hangUp()
	return float64(after-before) / measured
}
