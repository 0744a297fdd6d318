package main

// This file has the sections on what gpuprof's own processes use.

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bpfmaps"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

// recorder measures a run's first minutes, when files are written most often.
func (b *bench) recorder() {
	j := b.prepare(eightRanks).pin("").profile().start()
	h := helpersOf(j)
	j.work(4 * warmUp)
	paced, flatOut := h.load(j, 100*time.Millisecond), h.load(j, 0)
	j.finish(true)
	figures("The recorder", `The recorder and its GPU sampler together, for 8 ranks on 8 stand-in GPUs, with 1,000
launches a step: first a step every 100 ms, and then flat out. Pages that the two share count twice.`)
	for _, l := range []load{paced, flatOut} {
		atMost("CPU, of one core, at "+number(l.stepsPerSecond)+" steps a second", percent, l.cpu, 0.015)
		atMost("Peak RSS", megabytes, l.peakRSS, 100e6)
	}
}

// stacks subtracts one run from another, so its CPU figures are good to about half a point.
func (b *bench) stacks() {
	firstOff, off := b.stacksLoad("off")
	firstOn, on := b.stacksLoad("on")
	figures("Stacks", "What --stacks on adds to the recorder and its samplers, for 8 ranks with 8 loader workers each.")
	added := func(name string, unit func(float64) string, off, on, limit float64) {
		atMost(name+", beyond "+unit(off), unit, on-off, limit)
	}
	added("CPU, of one core, in the first steps", percent, firstOff.cpu, firstOn.cpu, 0.02)
	added("CPU in the next", percent, off.cpu, on.cpu, 0.02)
	added("Memory, with shared pages once (PSS)", megabytes, off.pss, on.pss, 30e6)
	added("Peak RSS, with shared pages twice", megabytes, off.peakRSS, on.peakRSS, 30e6)
}

// stacksLoad measures a job's first steps, when stacks are sampled fastest, and its next.
func (b *bench) stacksLoad(setting string) (first, next load) {
	const pace = 200 * time.Millisecond
	w := workload{title: "8 ranks of 8 workers", loop: "loaders", isDistributed: true, cuda: stepped}
	j := b.prepare(w).pin("").profile("--stacks", setting).start()
	h := helpersOf(j)
	sampler, found := childRunning(h[0].PID, protocol.StacksCommand)
	j.require(found == (setting == "on"), "with stacks %s, that their sampler runs is %t", setting, found)
	if found {
		h = append(h, sampler)
	}
	first, next = h.load(j, pace), h.load(j, pace)
	j.finish(true)
	return first, next
}

func (b *bench) growth() {
	const samples = 100
	j := b.prepare(workload{title: "A trivial loop", loop: "trivial"}).profile().start()
	h, start := helpersOf(j), time.Now()
	var rss, descriptors, entries []float64
	var last usage
	for range samples {
		j.take(b.scaledCount(1e6/samples, 1))
		last = h.usage()
		rss, descriptors = append(rss, last.rss), append(descriptors, last.descriptors)
		entries = append(entries, float64(lo.Sum(lo.Values(must(bpfmaps.Entries(h[0].PID))))))
	}
	rate := float64(j.done) / time.Since(start).Seconds()
	j.finish(false)

	figures("Growth", `The recorder and its GPU sampler over %d steps of a trivial PyTorch loop, %.0f a second, all
recorded. Early and late are medians over the second fifth and the last.`, j.done, rate)
	grows := func(name string, unit func(float64) string, values []float64, allowed float64) {
		early, late := medianOf(values[samples/5:2*samples/5]), medianOf(values[4*samples/5:])
		atMost(name+" late, after "+unit(early)+" early", unit, late, allowed*early)
	}
	grows("RSS", megabytes, rss, 1.1) // That allows for the Go heap's own swings.
	grows("Descriptors", number, descriptors, 1)
	grows("BPF map entries", number, entries, 1)
	figure("Peak RSS", megabytes(last.peakRSS))
}

// helpers are a profiled job's recorder and, after it, its samplers.
type helpers []procfs.Proc

// helpersOf finds the recorder and the GPU sampler.
func helpersOf(j *job) helpers {
	recorder, found := childRunning(j.cmd.Process.Pid, protocol.RecorderCommand)
	j.require(found, "has no recorder")
	sampler, found := childRunning(recorder.PID, protocol.SamplerCommand)
	j.require(found, "has no GPU sampler")
	return helpers{recorder, sampler}
}

func childRunning(parent int, command string) (procfs.Proc, bool) {
	return lo.Find(must(procfs.AllProcs()), func(p procfs.Proc) bool {
		if stat, err := p.Stat(); err != nil || stat.PPID != parent {
			return false
		}
		argv, _ := p.CmdLine()
		return slices.Contains(argv, command)
	})
}

// usage is the helpers' sum. Pages that they share count once in pss, and otherwise for each.
type usage struct{ cpuSeconds, rss, peakRSS, pss, descriptors float64 }

func (h helpers) usage() (sum usage) {
	for _, p := range h {
		status := must(p.NewStatus())
		sum.cpuSeconds += must(p.Stat()).CPUTime()
		sum.rss += float64(status.VmRSS)
		sum.peakRSS += float64(status.VmHWM)
		sum.pss += float64(must(p.ProcSMapsRollup()).Pss)
		sum.descriptors += float64(must(p.FileDescriptorsLen()))
	}
	return sum
}

// load is the usage at the end of a stretch of work, and the share of a core that was used in it.
type load struct {
	usage
	stepsPerSecond, cpu float64
}

// load measures the helpers while the job takes at most one step in each period.
func (h helpers) load(j *job, period time.Duration) load {
	before := h.usage()
	start, steps := time.Now(), 0
	for time.Since(start) < j.bench.scaled(20*time.Second) {
		j.take(1)
		steps++
		time.Sleep(time.Until(start.Add(time.Duration(steps) * period)))
	}
	after, seconds := h.usage(), time.Since(start).Seconds()
	return load{after, float64(steps) / seconds, (after.cpuSeconds - before.cpuSeconds) / seconds}
}
