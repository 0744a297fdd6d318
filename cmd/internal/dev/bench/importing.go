package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const (
	// So many steps of kernelsAStep make a gigabyte.
	traceSteps, kernelsAStep                              = 665, 2000
	importSecondsTarget, importBytesTarget, importSpeedup = 20, 300e6, 5
)

// sumByKernel is what somebody would write with no tool.
const sumByKernel = `import collections, json, sys
totals = collections.Counter()
for event in json.load(open(sys.argv[1]))["traceEvents"]:
    if event.get("cat") == "kernel":
        totals[event["name"]] += event["dur"]
print(max(totals.values()))`

func writeLargeTrace(path string, steps int) (bytes float64) {
	file := must(os.Create(path))
	job := tracertest.GPUJob{Steps: steps, Kernels: kernelsAStep, Launch: 12 * time.Microsecond, Kernel: 40 * time.Microsecond, Synchronizes: true}
	check(errors.Join(job.WriteTrace(file), file.Close()))
	return float64(must(os.Stat(path)).Size())
}

// importing compares gpuprof with sumByKernel. A noisy machine moves their ratio by a fifth.
func (b *bench) importing() {
	path, dir := b.path("trace.json"), b.path("imported")
	size := writeLargeTrace(path, max(int(traceSteps*b.scale), 1))
	defer func() { _ = os.Remove(path) }()
	reads := b.readInTurn(func() { _ = os.RemoveAll(dir) },
		[]string{b.gpuprof, "import", "-o", dir, path}, []string{b.python, "-c", sumByKernel, path})
	ours, theirs := reads[0], reads[1]
	kernels, exactUS := b.reportOf(dir).Device.Kernels, must(strconv.ParseFloat(theirs.output, 64))
	// A fast wrong answer must not count.
	if len(kernels) == 0 || !(math.Abs(kernels[0].TotalNS/1000/exactUS-1) <= 1e-6) {
		failf("the report's kernels are %v ns, and Python's top one %v µs", kernels, exactUS)
	}
	seconds, python := ours.seconds, theirs.seconds
	b.page.heading("Importing a trace")
	b.page.text(`%s of made-up JSON, with an operator, a launch and a kernel in turn. Python loads it with json.load and sums
by kernel. Times are medians of %d, taken in turn.`, megabytes(size), readingRounds)
	b.page.table("Figure", "gpuprof", "Python", "Target", "")
	b.page.row("Time", fmt.Sprintf("%.1f s", seconds), fmt.Sprintf("%.1f s", python), fmt.Sprint(importSecondsTarget, " s"),
		metIf(seconds <= importSecondsTarget))
	b.page.row("Times as fast", fmt.Sprintf("%.1f", python/seconds), 1, importSpeedup, metIf(python >= importSpeedup*seconds))
	b.page.row("Memory", megabytes(ours.peakRSS), megabytes(theirs.peakRSS), megabytes(importBytesTarget), metIf(ours.peakRSS <= importBytesTarget))
}
