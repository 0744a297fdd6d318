package jobs

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// A cause with under leastCausePct of a job's time is not listed by itself.
const leastCausePct = 0.5

// noteCauses divides the time of a job's cards: its training by the ledger, and the rest by what it was spent on.
func (h *Health) noteCauses(r *model.Report) {
	if r.Time == nil || len(r.GPUs) == 0 {
		return
	}
	inUse := func(name string) float64 { return r.Time.Uses[name].SharePct }
	pct := map[string]float64{model.Unexplained: 100}
	if len(r.Ledger) > 0 {
		pct = map[string]float64{
			"startup": inUse("startup") + inUse("warmup"), "outside_steps": inUse("other"),
			"checkpoint_stalls": inUse("checkpoint"), model.Compute: inUse("evaluation"),
		}
		// The run's time has its saves apart from training.
		entries := lo.Reject(r.Ledger, func(e model.Entry, _ int) bool { return e.Cause == "checkpoint_stalls" })
		stepNS := lo.SumBy(entries, func(e model.Entry) float64 { return float64(e.StepNS) })
		for _, e := range entries {
			pct[e.Cause] += inUse("training") * float64(e.StepNS) / max(stepNS, 1)
		}
		if slices.ContainsFunc(r.Findings, func(f model.Finding) bool { return f.ID == "eval_stalls" }) {
			pct["eval_stalls"], pct[model.Compute] = inUse("evaluation"), pct[model.Compute]-inUse("evaluation")
		}
	}
	if r.Hang != nil {
		// A hang that ended is a stall in some step. Any other is before the first step or after the last.
		hungPct := 100 * float64(r.Hang.StalledNS) / float64(max(r.Time.WallNS, 1))
		for _, cause := range []string{"stall", "outside_steps", "startup", model.Unexplained} {
			moved := min(pct[cause], hungPct-pct["hang"])
			pct[cause], pct["hang"] = pct[cause]-moved, pct["hang"]+moved
		}
	}
	working := float64(len(r.WorkingGPUs())) / float64(len(r.GPUs))
	listed := map[string]float64{"idle_gpu": 100 * (1 - working)}
	for _, cause := range slices.Sorted(maps.Keys(pct)) {
		share := pct[cause] * working
		if share < leastCausePct {
			cause = model.Unexplained
		}
		listed[cause] += share
	}
	h.Causes, h.CausesPct = nil, nil
	for _, cause := range slices.Sorted(maps.Keys(listed)) {
		if share := math.Round(100*listed[cause]) / 100; share > 0 {
			h.Causes, h.CausesPct = append(h.Causes, cause), append(h.CausesPct, share)
		}
	}
}

// WasteByCause gives each cause's share of the job's wasted GPU-hours. The cards are taken to have no work in lost
// time, and the rest of the waste is that of SMs that stay empty during useful work.
func (j Job) WasteByCause() map[string]float64 {
	var total Total
	for i := range j.Rows {
		total.Add(&j.Rows[i].Usage)
	}
	verdict, hours, wasted := j.Verdict(), ptr.Deref(total.GPUHours, 0), ptr.Deref(total.WastedGPUHours, 0)
	// A job with no cards has no waste to divide, and an earlier release stored only the first finding.
	if wasted <= 0 || len(verdict.Causes) == 0 || len(verdict.Causes) != len(verdict.CausesPct) {
		return map[string]float64{*cmp.Or(verdict.Finding, new("none")): 1}
	}
	shares, lost := map[string]float64{}, 0.0
	for i, cause := range verdict.Causes {
		if cause != model.Compute {
			shares[cause] = verdict.CausesPct[i] / 100 * hours / wasted
			lost += shares[cause]
		}
	}
	for cause := range shares {
		shares[cause] /= max(lost, 1)
	}
	if lost < 1 {
		shares[model.Compute] = 1 - lost
	}
	return shares
}

// Part gives a share of a row's hours.
func (h Health) Part(share float64) Health {
	for _, hours := range []**float64{&h.GPUHours, &h.WastedGPUHours} {
		if *hours != nil {
			*hours = new(share * **hours)
		}
	}
	return h
}
