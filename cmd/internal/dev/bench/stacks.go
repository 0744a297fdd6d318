package main

import (
	"fmt"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

const stacksCPUTarget, stacksRSSTarget = 0.02, 30e6

var eightLoaders = workload{title: "8 ranks of 8 workers", loop: "loaders", ranks: 8, cuda: stepped, turn: 1}

// stacksLoad is what the recorder and its samplers take in a job's first steps, when they sample fastest, and in its next.
type stacksLoad struct {
	first, next load
	// pss counts a page that several processes share as a part of one.
	pss float64
}

// stacks subtracts one run from another, so its CPU figures are good to about half a point.
func (b *bench) stacks() {
	off, on := b.stacksLoad("off"), b.stacksLoad("on")
	b.page.heading("Stacks")
	b.page.text(`The recorder and its samplers for 8 ranks with 8 loader workers each, with --stacks on less with --stacks off.
The targets are %.0f%% of one core and %.0f MB.`, 100*stacksCPUTarget, stacksRSSTarget/1e6)
	b.page.table("Figure", "Off", "On", "Added", "Target")
	cpu := func(name string, off, on float64) {
		b.page.row(name, percent(off), percent(on), percent(on-off), metIf(on-off <= stacksCPUTarget))
	}
	memory := func(name string, off, on float64) {
		b.page.row(name, megabytes(off), megabytes(on), megabytes(on-off), metIf(on-off <= stacksRSSTarget))
	}
	cpu("CPU, of one core, in the first steps", off.first.cpu, on.first.cpu)
	cpu("CPU in the next", off.next.cpu, on.next.cpu)
	memory("Memory, with shared pages once (PSS)", off.pss, on.pss)
	memory("Peak RSS, with shared pages twice", off.next.peakRSS, on.next.peakRSS)
}

func (b *bench) stacksLoad(setting string) (measured stacksLoad) {
	const pace = 200 * time.Millisecond
	j := b.startUnpinned(eightLoaders, "--stacks", setting)
	defer j.close()
	h := helpersOf(j)
	if sampler, err := childRunning(h[0].PID, protocol.StacksCommand); (err == nil) != (setting == "on") {
		check(j.explain(fmt.Errorf("with stacks %s, looking for their sampler gave %v", setting, err)))
	} else if err == nil {
		h = append(h, sampler)
	}
	measured.first, measured.next = b.load(j, h, pace), b.load(j, h, pace)
	for _, p := range h {
		measured.pss += float64(must(p.ProcSMapsRollup()).Pss)
	}
	b.finishProfiled(j, true)
	return measured
}
