package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bench/stats"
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

func writeLargeTrace(path string, steps int) (bytes float64, _ error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	job := tracertest.GPUJob{Steps: steps, Kernels: kernelsAStep, Launch: 12 * time.Microsecond, Kernel: 40 * time.Microsecond, Synchronizes: true}
	if err := errors.Join(job.WriteTrace(file), file.Close()); err != nil {
		return 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return float64(info.Size()), nil
}

// importing compares gpuprof with sumByKernel. A noisy machine moves their ratio by a fifth.
func (b *bench) importing() error {
	path, dir := b.path("trace.json"), b.path("imported")
	size, err := writeLargeTrace(path, max(int(traceSteps*b.scale), 1))
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(path) }()
	var ours, theirs timedRead
	var ourTimes, theirTimes []float64
	for range readingRounds {
		_ = os.RemoveAll(dir)
		if ours, err = b.read(b.gpuprof, "import", "-o", dir, path); err != nil {
			return err
		}
		if theirs, err = b.read(b.python, "-c", sumByKernel, path); err != nil {
			return err
		}
		ourTimes, theirTimes = append(ourTimes, ours.seconds), append(theirTimes, theirs.seconds)
	}
	if err := b.wantSameTopKernel(dir, theirs.output); err != nil {
		return err
	}
	seconds, python := stats.Median(ourTimes), stats.Median(theirTimes)
	b.page.heading("Importing a trace")
	b.page.text(`%s of made-up JSON, with an operator, a launch and a kernel in turn. Python loads it with json.load and sums
by kernel. Times are medians of %d, taken in turn.`, megabytes(size), readingRounds)
	b.page.table("Figure", "gpuprof", "Python", "Target", "")
	b.page.row("Time", fmt.Sprintf("%.1f s", seconds), fmt.Sprintf("%.1f s", python), fmt.Sprint(importSecondsTarget, " s"),
		metIf(seconds <= importSecondsTarget))
	b.page.row("Times as fast", fmt.Sprintf("%.1f", python/seconds), 1, importSpeedup, metIf(python >= importSpeedup*seconds))
	b.page.row("Memory", megabytes(ours.peakRSS), megabytes(theirs.peakRSS), megabytes(importBytesTarget), metIf(ours.peakRSS <= importBytesTarget))
	return nil
}

// wantSameTopKernel keeps a fast wrong answer from counting.
func (b *bench) wantSameTopKernel(dir, pythons string) error {
	var ours struct {
		Device struct {
			Kernels []struct {
				TotalNS float64 `json:"total_ns"`
			}
		}
	}
	report, err := b.output(b.gpuprof, "report", "--format", "json", dir)
	if err != nil {
		return err
	}
	_ = json.Unmarshal([]byte(report), &ours)
	exactUS, _ := strconv.ParseFloat(strings.TrimSpace(pythons), 64)
	if kernels := ours.Device.Kernels; len(kernels) == 0 || !(math.Abs(kernels[0].TotalNS/1000/exactUS-1) <= 1e-6) {
		return fmt.Errorf("the report's kernels are %v ns, and Python's top one %s µs", kernels, pythons)
	}
	return nil
}
