//go:build linux && cgo

package node

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// gpuTimeout outlasts the sampler's wait for a call that hangs, and its restart.
const gpuTimeout = 30 * time.Second

// gpuAttempt is one sample of each whole card and MIG instance.
type gpuAttempt struct {
	uuids, instances []string
	rows             map[string]trace.GPU
	// cause says why a device lacks a column, or with none, all of them.
	cause func(uuid, column string) error
}

func isSplit(card trace.Accelerator) bool { return ptr.Deref(card.MIG, false) }

func tryGPUs(nvml gpu.Inventory, start wire.Starter) gpuAttempt {
	a := gpuAttempt{rows: map[string]trace.GPU{}}
	for _, card := range nvml.Cards {
		if !isSplit(card) && card.UUID != nil {
			a.uuids = append(a.uuids, *card.UUID)
		}
		for _, instance := range card.MIGInstances {
			a.uuids, a.instances = append(a.uuids, instance.UUID), append(a.instances, instance.UUID)
		}
	}
	if len(a.uuids) == 0 {
		return a
	}
	sampler, err := gpu.Start(gpu.Options{Start: start, GPUs: "all", Interval: time.Millisecond})
	if err != nil {
		a.cause = func(string, string) error { return err }
		return a
	}
	defer sampler.Close()
	a.cause = sampler.Why
	awaited := func(uuid string) bool {
		_, sampled := a.rows[uuid]
		return !sampled && a.cause(uuid, "") == nil
	}
	for began := time.Now(); slices.ContainsFunc(a.uuids, awaited) && time.Since(began) < gpuTimeout; {
		time.Sleep(50 * time.Millisecond)
		for _, row := range sampler.Take() {
			a.rows[row.UUID] = row
		}
	}
	return a
}

// noGPUs says why there is nothing to sample.
func (t *trial) noGPUs() Capability {
	cards := t.Hardware.Accelerators
	switch failure := t.nvml.Failure; {
	case len(cards) > 0 && !slices.ContainsFunc(cards, func(c trace.Accelerator) bool { return c.Vendor == hardware.NVIDIA }):
		return fails("only NVIDIA's cards are profiled", "none; steps and host figures do not need one")
	case failure != nil:
		return fails(failure.Why, failure.Remedy)
	case slices.ContainsFunc(cards, isSplit):
		return fails("MIG is on, and no instance is visible",
			"create one with `sudo nvidia-smi mig -cgi PROFILE -C`, or give the container one")
	}
	return fails("NVML sees no card", "check that `nvidia-smi -L` lists one")
}

// measured works if each of the devices has the column.
func (t *trial) measured(uuids []string, column string, has func(trace.GPU) bool) Capability {
	if len(uuids) == 0 {
		return t.noGPUs()
	}
	lacking := lo.Reject(uuids, func(uuid string, _ int) bool { return has(t.gpus.rows[uuid]) })
	if len(lacking) == 0 {
		return works("NVML")
	}
	scope := lo.Ternary(len(lacking) < len(uuids), fmt.Sprintf("on %d of %d: ", len(lacking), len(uuids)), "")
	if err := t.gpus.cause(lacking[0], column); err != nil {
		reason := driver.ReasonOf(err)
		return fails(scope+reason.Why, cmp.Or(reason.Remedy, "none on this card"))
	}
	return unknown(scope+"NVML gave neither a value nor a reason", driver.CheckCard)
}

// gpuFigure also fails for a card that could not even be listed.
func gpuFigure(column string, has func(trace.GPU) bool) func(*trial) Capability {
	return func(t *trial) Capability {
		if failure := t.nvml.Failure; failure != nil && len(t.gpus.uuids) > 0 {
			return fails(failure.What+": "+failure.Why, failure.Remedy)
		}
		return t.measured(t.gpus.uuids, column, has)
	}
}

func (t *trial) gpuWork() Capability {
	result := gpuFigure("sm_active_pct", func(r trace.GPU) bool { return r.SMActivePct != nil })(t)
	lacksGPM := func(c trace.Accelerator) bool { return !ptr.Deref(c.GPM, true) }
	switch {
	case result.Remedy == nil:
		result.Detail = "NVML's GPM"
	case t.nvml.Failure == nil && len(t.gpus.uuids) > 0 && slices.ContainsFunc(t.nvml.Cards, lacksGPM):
		result.Remedy = new(
			"use `gpuprof run --dcgm-exporter URL`, with DCGM_FI_PROF_SM_ACTIVE and DCGM_FI_PROF_SM_OCCUPANCY turned on in the exporter's counters file")
	}
	return result
}

func (t *trial) mig() Capability {
	if !slices.ContainsFunc(t.nvml.Cards, isSplit) && len(t.gpus.uuids) > 0 {
		return unknown("no card is split, so there is none to try", "none needed for whole cards")
	}
	return t.measured(t.gpus.instances, "memory_used_bytes", func(r trace.GPU) bool { return r.MemoryUsedBytes != nil })
}
