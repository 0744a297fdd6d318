package jobs_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

// onCards has a rank for each allocator, on a card of 80 GiB of which NVML saw all that it reserved and a context.
func onCards(allocators ...model.Allocator) *model.Report {
	r := &model.Report{Memory: &model.Memory{Allocator: allocators[0]}}
	for i, a := range allocators {
		r.Ranks = append(r.Ranks, model.Rank{Memory: &allocators[i]})
		r.GPUs = append(r.GPUs, cardHolding(*a.PeakReservedBytes+GiB))
	}
	return r
}

func cardHolding(bytes int64) model.GPU {
	return model.GPU{MemoryTotalBytes: new(80 * GiB), MemoryPeakBytes: &bytes}
}

func pytorch(allocated, reserved int64) model.Allocator {
	return model.Allocator{
		PeakAllocatedBytes: new(allocated * GiB), PeakReservedBytes: new(reserved * GiB), PeakAt: &model.PeakAt{},
		LimitBytes: new(79 * GiB), OutsideBytes: new(GiB),
	}
}

func jax(allocated int64) model.Allocator {
	a := pytorch(allocated, 60)
	a.LimitBytes, a.OutsideBytes = new(60*GiB), nil
	return a
}

func cardAdvice(nodes ...*model.Report) string {
	var rows []jobs.Row
	for _, own := range nodes {
		var measured jobs.Row
		// A store is handed each report as JSON.
		text, _ := json.Marshal(own)
		var saved model.Report
		if err := json.Unmarshal(text, &saved); err != nil {
			return err.Error()
		}
		measured.Measure(&saved)
		rows = append(rows, node(func(r *jobs.Row) {
			r.GPUMemoryBytes, r.GPUMemoryNeededBytes = measured.GPUMemoryBytes, measured.GPUMemoryNeededBytes
		}))
	}
	return strings.Join(jobs.Advice(rows), " ")
}

func TestASmallerCardIsAdvisedOnlyWhereAllWouldFit(t *testing.T) {
	t.Parallel()
	small := func(edit func(*model.Report)) *model.Report {
		r := onCards(pytorch(6, 7), pytorch(8, 9))
		edit(r)
		return r
	}
	asItIs := func(*model.Report) {}
	withServer := small(asItIs)
	withServer.Memory.Others = []model.Allocator{pytorch(50, 51)}
	crowded, limited := small(asItIs), small(asItIs)
	*crowded.GPUs[0].MemoryPeakBytes, *limited.Ranks[1].Memory.LimitBytes = 50*GiB, 10*GiB
	withStranger := onCards(jax(6))
	withStranger.GPUs = append(withStranger.GPUs, cardHolding(50*GiB))
	for name, c := range map[string]struct{ got, want string }{
		"room to spare":         {cardAdvice(small(asItIs)), "with 15 GiB"},
		"a large cache":         {cardAdvice(onCards(pytorch(8, 50))), ""},
		"one full rank":         {cardAdvice(onCards(pytorch(8, 9), pytorch(60, 61))), ""},
		"one full node":         {cardAdvice(small(asItIs), onCards(pytorch(60, 61))), ""},
		"a node with no hook":   {cardAdvice(small(asItIs), small(func(r *model.Report) { r.Memory = nil })), ""},
		"a rank with no hook":   {cardAdvice(small(func(r *model.Report) { r.Ranks[1].Memory = nil })), ""},
		"a process with none":   {cardAdvice(crowded), ""},
		"one that is no rank":   {cardAdvice(withServer), ""},
		"no NVML":               {cardAdvice(small(func(r *model.Report) { r.GPUs = nil })), ""},
		"a caught error":        {cardAdvice(small(func(r *model.Report) { r.OutOfMemory = &model.OutOfMemory{} })), ""},
		"a fraction":            {cardAdvice(limited), ""},
		"an empty pool":         {cardAdvice(onCards(jax(6))), "with 12 GiB"},
		"a pool half full":      {cardAdvice(onCards(jax(31))), ""},
		"a card without a pool": {cardAdvice(withStranger), ""},
	} {
		if (c.got == "") != (c.want == "") || !strings.Contains(c.got, c.want) {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
}
