package sections

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/median"
)

const maxStepsNamed = 5

var recurrences = map[string]string{
	"checkpoint": "at each checkpoint",
	"evaluation": "after each evaluation",
	"epoch":      "as at the start of each epoch",
}

// tail explains p99, if it is far from p50, recurs, or rests on too few steps.
func tail(s *model.Steps) (sentences []string) {
	t := s.Tail
	if t == nil {
		return nil
	}
	if !t.EnoughSteps {
		sentences = append(sentences,
			fmt.Sprintf("Too few steps for p99: with %d, under %d, it is just the slowest.", s.Steady, model.LeastStepsForP99))
	}
	if t.Phase == nil || s.Duration.P99NS < s.Duration.P50NS+s.Duration.P50NS/5 && t.EverySteps == nil && t.RecursWith == nil {
		return sentences
	}
	alike := lo.FilterMap(t.Steps, func(slow model.SlowStep, _ int) (int64, bool) {
		return slow.Step, slow.Phase == *t.Phase
	})
	numbers := slices.Sorted(slices.Values(alike[:min(len(alike), maxStepsNamed)]))
	named := lo.Ternary(len(numbers) > 1, "steps ", "step ") + units.Joined(numbers, ", ")
	if len(alike) > len(numbers) {
		named += " and more"
	}
	sentences = append(sentences, fmt.Sprintf("The tail is %s, where %s grew by %s%s.",
		named, model.PhaseInWords(*t.Phase), duration(*t.GrewNS), tailCause(t.Where)))
	var when []string
	if t.EverySteps != nil {
		when = append(when, "every "+units.Counted(*t.EverySteps, "step"))
	}
	if t.RecursWith != nil {
		when = append(when, recurrences[*t.RecursWith])
	}
	if when != nil {
		sentences = append(sentences, "That recurs "+strings.Join(when, ", ")+".")
	}
	return sentences
}

// stretches describes a sweep, whose steps the table pools.
func (l *section) stretches(s *model.Steps) {
	const maxNamed = 8
	var times []string
	for i, first := range s.Stretches[:min(len(s.Stretches), maxNamed)] {
		typical := lo.FilterMap(s.History, func(p model.Period, _ int) (float64, bool) {
			return p.TypicalNS, p.FirstStep >= first && (i+1 == len(s.Stretches) || p.LastStep < s.Stretches[i+1])
		})
		if len(typical) > 0 {
			times = append(times, fmt.Sprintf("%s from step %d", duration(int64(median.Of(typical))), first))
		}
	}
	if times != nil {
		l.Sayf("A new optimizer starts a new stretch, and the table pools all %d. Their steps take %s.",
			len(s.Stretches), strings.Join(times, ", "))
	}
}

// throughput is empty unless the user said what a step does.
func throughput(t model.Throughput) (parts []string) {
	if t.TokensPerS != nil {
		parts = append(parts, units.SI(*t.TokensPerS)+" tokens/s")
	}
	if t.SamplesPerS != nil {
		parts = append(parts, units.SI(*t.SamplesPerS)+" samples/s")
	}
	if t.FLOPsPerS != nil {
		parts = append(parts, units.SI(*t.FLOPsPerS)+" FLOP/s")
	}
	if t.MFUPct != nil {
		parts = append(parts, fmt.Sprintf("MFU %.1f%% of a peak of %s", *t.MFUPct, units.SI(*t.PeakFLOPsPerS)))
	}
	return parts
}

func timeSpent(t *model.Time) string {
	if t == nil || len(t.Uses) == 1 && t.GPUHours == nil {
		return ""
	}
	var parts []string
	for _, name := range model.Uses {
		if use := t.Uses[name]; use.SharePct >= 0.5 && len(t.Uses) > 1 {
			parts = append(parts, model.UseNames[name]+" "+wholePercent(use.SharePct))
		}
	}
	switch {
	case t.GPUHours == nil:
		return "Time: " + strings.Join(parts, ", ") + "."
	case parts == nil:
		return units.Hours(*t.GPUHours) + " GPU-hours."
	}
	return fmt.Sprintf("Time and %s GPU-hours: %s.", units.Hours(*t.GPUHours), strings.Join(parts, ", "))
}
