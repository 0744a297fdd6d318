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
func (b *bench) stacks() error {
	off, err := b.stacksLoad("off")
	if err != nil {
		return err
	}
	on, err := b.stacksLoad("on")
	if err != nil {
		return err
	}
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
	return nil
}

func (b *bench) stacksLoad(setting string) (measured stacksLoad, _ error) {
	const pace = 200 * time.Millisecond
	l, err := b.prepare(eightLoaders)
	if err != nil {
		return measured, err
	}
	l.env["BENCH_CORE"] = ""
	b.profile(l, "--stacks", setting)
	j, err := b.startReady(l)
	if err != nil {
		return measured, err
	}
	defer j.close()
	h, err := helpersOf(j)
	if err != nil {
		return measured, err
	}
	if sampler, err := childRunning(h[0].PID, protocol.StacksCommand); (err == nil) != (setting == "on") {
		return measured, j.explain(fmt.Errorf("with stacks %s, looking for their sampler gave %v", setting, err))
	} else if err == nil {
		h = append(h, sampler)
	}
	for _, into := range []*load{&measured.first, &measured.next} {
		if *into, err = b.load(j, h, pace); err != nil {
			return measured, err
		}
	}
	for _, p := range h {
		rollup, err := p.ProcSMapsRollup()
		if err != nil {
			return measured, err
		}
		measured.pss += float64(rollup.Pss)
	}
	_, err = b.finishProfiled(j, true)
	return measured, err
}
