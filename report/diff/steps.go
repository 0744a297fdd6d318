package diff

import (
	"math"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var (
	countFigures = strings.Fields("time.startup.wall step.count")
	// timedFigures follow from step time, and so are on its clock.
	timedFigures    = strings.Fields("tokens_per_s mfu step.p50 step.p99 step.mean")
	hostStepFigures = strings.Fields("host_step.p50 host_step.p99 host_step.mean")
)

// addSteps never puts two clocks in one row: if only one run is on the GPU's, the other has nothing beside it.
func (c *comparison) addSteps(base, run *model.Report, before, after compare.Figures) {
	c.Steps, c.HostSteps = rowsOf(before, after, countFigures), []row{}
	c.Phases = phaseRows("", &base.Steps, &run.Steps, onHost)
	c.DevicePhases = phaseRows(trace.DevicePrefix, &base.Steps, &run.Steps, onDevice)
	if base.Steps.IsOnDevice() || run.Steps.IsOnDevice() {
		c.HostSteps = rowsOf(before, after, hostStepFigures)
		if unmeasured := compare.FiguresOf(new(model.Report)); !base.Steps.IsOnDevice() {
			before = unmeasured
		} else if !run.Steps.IsOnDevice() {
			after = unmeasured
		}
	}
	c.Steps = append(c.Steps, rowsOf(before, after, timedFigures)...)
}

func phaseRows(prefix string, base, run *model.Steps, mean func(s *model.Steps, phase string) *float64) []row {
	rows := []row{}
	for _, name := range model.PhaseNames {
		rows = append(rows, newRow(prefix+name, compare.Nanoseconds, mean(base, name), mean(run, name))...)
	}
	return rows
}

func onHost(s *model.Steps, phase string) *float64 {
	if s.Phases[phase] == nil {
		return nil
	}
	return new(math.Round(s.PhaseNS(phase)))
}

func onDevice(s *model.Steps, phase string) *float64 {
	if s.DevicePhases[phase] == nil {
		return nil
	}
	return new(math.Round(s.LeadingPhaseNS(phase)))
}
