package diff

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const maxKernels, kernelWidth = 6, 36

// deviceFigures add up to a captured step.
var deviceFigures = strings.Fields("device.step.compute device.step.exposed_comm device.step.exposed_copy device.step.idle")

// kernelRows has those whose time in a step changed most. It takes a capture in each run.
func kernelRows(base, run *model.Device) []row {
	rows := []row{}
	if base == nil || run == nil {
		return rows
	}
	inStep := func(d *model.Device) map[string]*float64 {
		times := map[string]*float64{}
		for _, k := range d.Kernels {
			times[k.Name] = new(math.Round(d.PerStep(k.TotalNS)))
		}
		return times
	}
	before, after := inStep(base), inStep(run)
	for i, k := range slices.Concat(base.Kernels, run.Kernels) {
		if i < len(base.Kernels) || before[k.Name] == nil {
			rows = append(rows, newRow(k.Name, compare.Nanoseconds, before[k.Name], after[k.Name])...)
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(math.Abs(b.grew()), math.Abs(a.grew())) })
	return rows[:min(len(rows), maxKernels)]
}

// explainDevice is for two runs that each have a capture, and whose steps changed by so much.
func (c *comparison) explainDevice(grew float64) {
	if part := largest(c.Device, grew); part != nil {
		c.Explanation.Device = &part.Name
		words := strings.ReplaceAll(strings.TrimPrefix(part.Name, "device.step."), "_", " ")
		c.Summary += fmt.Sprintf(" On the GPU, %s time changed by %s a step.", words, signed(part.grew()))
	}
	if kernel := largest(c.Kernels, grew); kernel != nil {
		c.Explanation.Kernel = &kernel.Name
		c.Summary += fmt.Sprintf(" The kernel %s changed by %s.", units.ShortKernel(kernel.Name, kernelWidth), signed(kernel.grew()))
	}
}
