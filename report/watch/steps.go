package watch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/median"
)

// rank is the chosen one, as the window has it.
func (s screen) rank(at int) model.Rank {
	r := s.Ranks[at]
	if s.Window != nil {
		r.Duration, r.Phases, r.DevicePhases = nil, nil, nil
		for _, recent := range s.Window.Ranks {
			// A new window may have no step on the GPU's clock yet.
			if recent.ID() == r.ID() && (recent.Basis == model.OnDevice) == (r.Basis == model.OnDevice) {
				r.Duration, r.HostSteps = recent.Duration, recent.HostSteps
				r.Phases, r.DevicePhases = recent.Phases, recent.DevicePhases
			}
		}
	}
	return r
}

func (s screen) steps() []string {
	parts := progress(s.View)
	parts[0] = s.styled(bold, parts[0])
	first := strings.Join(parts, "   ")
	if total := s.Job.TotalSteps; total != nil && *total > 0 && s.width-ansi.StringWidth(first) > 10 {
		donePct := 100 * float64(s.Done()) / float64(*total)
		first = s.apart(first, s.bar(blue, &donePct, min(s.width-ansi.StringWidth(first)-2, 30)))
	}
	if len(s.Ranks) == 0 {
		none := lo.Ternary(s.State == follow.Finished, "No training steps were seen.", "No training steps yet.")
		return []string{first, s.styled(faint, none), s.latencies()}
	}
	r := s.rank(s.chosen)
	second := s.styled(bold, r.Name())
	if phase := s.Phase(r); phase != units.Dash {
		second += " now: " + s.styled(phaseStyles[phase], fmt.Sprintf("%-10s", document.Clip(phase, 10)))
	}
	second += "  " + s.stepLabel(r) + " " + units.Or(r.Duration, func(d model.Distribution) string {
		return "p50 " + units.Duration(d.P50NS) + " p99 " + units.Duration(d.P99NS)
	})
	if data, measured := phasesOfStep(r)["data"]; measured {
		second += "  data wait " + units.Duration(data.MeanNS)
	}
	lines := []string{first, second, s.sparkline(s.stepTimes(r))}
	return slices.Concat(lines, s.phases(r), s.memory(r.Memory), []string{s.latencies()})
}

func (s screen) memory(m *model.Allocator) []string {
	if m == nil {
		return nil
	}
	size := func(bytes *int64) string { return units.Or(bytes, units.Size) }
	return []string{s.styled(faint, "memory ") + fmt.Sprintf("%s  reserved %s  peak %s  headroom %s",
		size(m.AllocatedBytes), size(m.ReservedBytes), size(m.PeakAllocatedBytes), size(m.HeadroomBytes))}
}

// stepLabel names the clock in a run that has two.
func (s screen) stepLabel(r model.Rank) string {
	switch {
	case r.Basis == model.OnDevice:
		return "GPU step"
	case s.Steps.IsOnDevice():
		return "host step"
	}
	return "step"
}

// phasesOfStep are those on the same clock as the rank's step time, if there are any.
func phasesOfStep(r model.Rank) map[string]model.Total {
	return lo.Ternary(r.Basis == model.OnDevice, r.DevicePhases, r.Phases)
}

// stepTimes has the latest steady steps or, in a finished run, all of them. They are on the rank's own clock.
func (s screen) stepTimes(r model.Rank) (values []float64) {
	recent, isOnDevice := s.Recent[r.ID()], r.Basis == model.OnDevice
	if s.State == follow.Finished || recent == nil {
		history := lo.Ternary(isOnDevice, r.DeviceHistory, r.History)
		return lo.Map(history, func(cell model.Cell, _ int) float64 { return float64(cell.StepNS) })
	}
	for _, step := range recent[max(min(int(r.Warmup)-int(r.Steps)+len(recent), len(recent)), 0):] {
		if !isOnDevice {
			values = append(values, float64(step.HostNS))
		} else if step.DeviceNS >= 0 {
			values = append(values, float64(step.DeviceNS))
		}
	}
	return values
}

// sparkline starts from zero, so that noise looks like noise.
func (s screen) sparkline(values []float64) string {
	const label = len("steps   max 99.9 ms")
	values = values[max(len(values)-max(s.width-label, 1), 0):]
	if len(values) == 0 {
		return ""
	}
	top := min(max(slices.Max(values), 2*median.Of(values)), 4*median.Of(values)) + 1
	levels := []rune("▁▂▃▄▅▆▇█")
	line := ""
	for _, ns := range values {
		line += string(levels[min(int(max(ns, 0)/top*float64(len(levels))), len(levels)-1)])
	}
	return s.apart(s.styled(faint, "steps ")+line, s.styled(faint, "max "+units.Duration(stats.Round(slices.Max(values)))))
}

// phases has a bar of those on the GPU's clock, with the host's in words below it, or else a bar of the host's.
func (s screen) phases(r model.Rank) []string {
	hostBar, onHost := s.phaseBar(r.Phases)
	if r.Basis != model.OnDevice || r.Duration == nil {
		return []string{hostBar, onHost}
	}
	onHost = s.styled(faint, "host, mean "+units.Duration(r.HostSteps.MeanNS)+": ") + onHost
	if r.DevicePhases == nil {
		return []string{hostBar, onHost}
	}
	bar, onDevice := s.phaseBar(r.DevicePhases)
	return []string{bar, s.styled(faint, "GPU, mean "+units.Duration(r.Duration.MeanNS)+": ") + onDevice, onHost}
}

// phaseBar tells neighbours apart by stroke too, for a terminal with no colour.
func (s screen) phaseBar(phases map[string]model.Total) (bar, words string) {
	total, reached := lo.SumBy(lo.Values(phases), func(phase model.Total) float64 { return phase.SumNS }), 0.0
	var legend []string
	for _, name := range model.PhaseNames {
		share := phases[name].SumNS / max(total, 1)
		from := int(reached*float64(s.width) + 0.5)
		reached += share
		if to := int(reached*float64(s.width) + 0.5); to > from {
			stroke := string([]rune("━═")[len(legend)%2])
			bar += s.styled(phaseStyles[name], strings.Repeat(stroke, to-from))
			legend = append(legend, s.styled(phaseStyles[name], name)+" "+units.Percent(100*share))
		}
	}
	return bar, strings.Join(legend, "  ")
}
