package diff

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxFunctions = 4
	// A function is listed if it changed by leastFunctionChange of a step, and was seen in leastFunctionSamples.
	leastFunctionChange, leastFunctionSamples = 0.03, 10
)

// function goes by its file's last part and has no line, since the two runs may be of different checkouts.
type function struct {
	name, file string
	inWorkers  bool
}

func functionOf(h model.Hotspot) function {
	return function{h.Function, h.ShortFile(), h.Role == trace.WorkerThread}
}

type functionTime struct {
	ns      [2]float64
	samples int64
	// where is its heaviest line, in the later run if that has it.
	where trace.Frame
}

// functionRow is a row with its place in the code.
type functionRow struct {
	row
	Where trace.Frame `json:"where"`
	Role  string      `json:"role"`
}

// functionRows has those whose time in a step changed most. It is empty unless both runs have stacks of steady steps.
func functionRows(base, run *model.Report) []functionRow {
	rows := []functionRow{}
	var order []function
	times := map[function]*functionTime{}
	helpers := map[function]bool{}
	for _, h := range slices.Concat(base.Hotspots, run.Hotspots) {
		helpers[functionOf(h)] = helpers[functionOf(h)] || h.Helper
	}
	for side, r := range []*model.Report{base, run} {
		steady := slices.DeleteFunc(slices.Clone(r.Hotspots), func(h model.Hotspot) bool { return h.StepNS == nil })
		if len(steady) == 0 || r.Steps.HostDuration == nil {
			return rows
		}
		for _, h := range steady {
			if helpers[functionOf(h)] && h.Caller != nil {
				h.Frame = *h.Caller
			}
			f := functionOf(h)
			if times[f] == nil {
				times[f], order = &functionTime{}, append(order, f)
			}
			t := times[f]
			if t.ns[side] == 0 {
				t.where = h.Frame
			}
			t.ns[side], t.samples = t.ns[side]+float64(*h.StepNS), t.samples+h.Samples
		}
	}
	stepNS := float64(max(base.Steps.HostDuration.MeanNS, run.Steps.HostDuration.MeanNS))
	for _, f := range order {
		t, name, role := times[f], fmt.Sprintf("%s, %s", f.name, f.file), trace.MainThread
		if f.inWorkers {
			name, role = name+", in workers", trace.WorkerThread
		}
		if t.samples >= leastFunctionSamples && math.Abs(t.ns[1]-t.ns[0]) >= leastFunctionChange*stepNS {
			rows = append(rows, functionRow{newRow(name, compare.Nanoseconds, &t.ns[0], &t.ns[1])[0], t.where, role})
		}
	}
	slices.SortStableFunc(rows, func(a, b functionRow) int { return cmp.Compare(math.Abs(b.grew()), math.Abs(a.grew())) })
	return rows[:min(len(rows), maxFunctions)]
}

// explainCode prefers a worker's function where the step changed in data, since the training thread only waits for it.
func (c *comparison) explainCode(grew float64) {
	roles := []string{trace.MainThread}
	if phase := c.Explanation.Phase; phase != nil && *phase == "data" {
		roles = []string{trace.WorkerThread, trace.MainThread}
	}
	for _, role := range roles {
		for _, f := range c.Functions {
			if f.Role == role && f.grew()/grew >= explainingShare {
				c.Explanation.Function = &f.Where
				c.Summary += fmt.Sprintf(" Time in %v changed by %s a step.", f.Where, signed(f.grew()))
				return
			}
		}
	}
}
