package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Difference is one circumstance of two runs.
type Difference struct {
	// These are a circumstance, and its value in each run.
	What string `json:"what"`
	Base string `json:"base"`
	Run  string `json:"run"`
	// Decisive is true if it keeps `gpuprof check` from comparing step times.
	Decisive bool `json:"decisive"`
}

const unknown, batchSize = "unknown", "loader.batch_size"

// These are the What of those differences.
const BatchSize, Basis = "batch size", "basis of step time"

var contextNames = map[string]string{batchSize: BatchSize, "git.commit": "git commit"}

var circumstances = []struct {
	what     string
	decisive bool
	of       func(*model.Report) string
}{
	{"kind of run", true, func(r *model.Report) string { return lo.Ternary(r.Simulated, "simulated", "real") }},
	{"GPUs", true, cards},
	{"CPU", true, ofNodes(func(h trace.Hardware) string { return ptr.Deref(h.CPUModel, h.Arch) })},
	{"nodes", true, func(r *model.Report) string { return fmt.Sprint(len(r.Job.Hosts)) }},
	{"ranks", true, func(r *model.Report) string { return fmt.Sprint(r.WorldSize()) }},
	{Basis, true, basis},
	{"power limit", false, func(r *model.Report) string {
		return whole(stats.MeanOf(r.GPUs, func(g model.GPU) *float64 { return g.PowerLimitW }), " W")
	}},
	{"CPUs allowed", false, func(r *model.Report) string {
		return whole(stats.MeanOf(r.Hosts, func(h model.Host) *float64 { return h.CPUsAllowed }), "")
	}},
	{"driver", false, ofNodes(func(h trace.Hardware) string { return ptr.Deref(h.Driver, "none") })},
	{"kernel", false, ofNodes(func(h trace.Hardware) string { return h.Kernel })},
	{"system", false, ofNodes(func(h trace.Hardware) string { return ptr.Deref(h.OS, unknown) })},
	{"probes", false, func(r *model.Report) string { return cmp.Or(r.Sources["probes"], unknown) }},
	{"command", false, func(r *model.Report) string {
		if len(r.Job.Command) == 0 {
			return unknown
		}
		return sections.Title(r)
	}},
}

// Differences is empty for runs that are alike.
func Differences(base, run *model.Report) []Difference {
	found := []Difference{}
	for _, c := range circumstances {
		if a, b := c.of(base), c.of(run); a != b {
			found = append(found, Difference{c.what, a, b, c.decisive})
		}
	}
	unit, _ := workUnitOf([]*model.Report{base, run})
	// A run that the hook never reached says nothing of these, but for the variables.
	for _, key := range slices.Sorted(maps.Keys(lo.Assign(base.Context, run.Context))) {
		// A place in the code, or a count of the job's work, is no setting.
		if strings.HasSuffix(key, ".line") || strings.HasSuffix(key, "_flops") {
			continue
		}
		a, b := base.Context[key], run.Context[key]
		isVariable := strings.HasPrefix(key, "env.") && base.Context != nil && run.Context != nil
		if a != b && (a != "" && b != "" || isVariable) {
			isBatch := key == batchSize && unit == ""
			found = append(found, Difference{cmp.Or(contextNames[key], key), cmp.Or(a, "unset"), cmp.Or(b, "unset"), isBatch})
		}
	}
	return found
}

func cards(r *model.Report) string {
	count := lo.CountValuesBy(r.GPUs, func(g model.GPU) string { return ptr.Deref(g.Name, unknown) })
	// An imported run has no samples of its cards.
	if d := r.Device; len(count) == 0 && d != nil {
		count[ptr.Deref(d.Card, unknown)] = len(d.Ranks)
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(count)) {
		parts = append(parts, fmt.Sprintf("%d x %s", count[name], name))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func ofNodes(of func(trace.Hardware) string) func(*model.Report) string {
	return func(r *model.Report) string {
		names := lo.Uniq(lo.Map(r.Recorders, func(n model.Recorder, _ int) string { return cmp.Or(of(n.Hardware), unknown) }))
		return strings.Join(slices.Sorted(slices.Values(names)), ", ")
	}
}

// basis tells apart only the times that may omit the GPU's work.
func basis(r *model.Report) string {
	return lo.Ternary(lo.FromPtr(r.Steps.Basis) == model.HostSide, "host-side", "whole steps")
}

func whole(x *float64, unit string) string {
	if x == nil {
		return unknown
	}
	return fmt.Sprintf("%.0f%s", *x, unit)
}

// workUnits are what a step's work may be counted in, the better first.
var workUnits = []struct {
	name    string
	perStep func(*model.Report) *float64
}{
	{"token", func(r *model.Report) *float64 { return r.Throughput.TokensPerStep }},
	{"sample", func(r *model.Report) *float64 { return r.Throughput.SamplesPerStep }},
}

// workUnitOf gives what all the runs count their steps' work in, or "".
func workUnitOf(runs []*model.Report) (name string, perStep func(*model.Report) *float64) {
	for _, unit := range workUnits {
		if lo.EveryBy(runs, func(r *model.Report) bool { return lo.FromPtr(unit.perStep(r)) > 0 }) {
			return unit.name, unit.perStep
		}
	}
	return "", nil
}

// ForLikeWork gives copies of runs that are not Unfit, whose step times are for as much work as a step of the first.
// unit is "" if that has changed none.
func ForLikeWork(runs []*model.Report) (scaled []*model.Report, unit string) {
	name, perStep := workUnitOf(runs)
	if name == "" || !slices.ContainsFunc(runs, func(r *model.Report) bool { return *perStep(r) != *perStep(runs[0]) }) {
		return runs, ""
	}
	for _, r := range runs {
		scale := func(ns int64) int64 { return max(stats.Round(float64(ns)**perStep(runs[0]) / *perStep(r)), 1) }
		copied, d := *r, r.Steps.Duration
		copied.Steps.Duration = &model.Distribution{
			MeanNS: scale(d.MeanNS), P50NS: scale(d.P50NS), P95NS: scale(d.P95NS), P99NS: scale(d.P99NS), MaxNS: scale(d.MaxNS),
		}
		bins := lo.Map(r.Steps.Histogram.NS, func(ns int64, _ int) int64 { return scale(ns) })
		copied.Steps.Histogram = &model.Histogram{NS: bins, Count: r.Steps.Histogram.Count}
		scaled = append(scaled, &copied)
	}
	return scaled, name
}
