package device

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// capturesOf lists every process's part in every capture.
func capturesOf(manifests []trace.Manifest) []trace.Capture {
	return lo.FlatMap(manifests, func(m trace.Manifest, _ int) []trace.Capture { return m.Captures })
}

// describeCaptures joins the processes' parts in each capture, and says why any failed or fell short.
func describeCaptures(r *model.Report, manifests []trace.Manifest) {
	type captureID struct {
		firstStep int64
		trigger   string
	}
	parts := map[captureID][]trace.Capture{}
	var problems []string
	for _, m := range manifests {
		for _, c := range m.Captures {
			if c.Steps > 0 {
				id := captureID{c.FirstStep, c.Trigger}
				parts[id] = append(parts[id], c)
			}
			if c.Problem != nil && !slices.Contains(problems, *c.Problem) {
				problems = append(problems, *c.Problem)
				r.Unmeasured = append(r.Unmeasured, shortfall(c))
			}
			if c.Truncated && m.Imported {
				r.Complete = false
			}
		}
	}
	for _, part := range parts {
		r.Captures = append(r.Captures, join(part))
	}
	slices.SortFunc(r.Captures, func(a, b model.Capture) int {
		return cmp.Or(cmp.Compare(a.FirstStep, b.FirstStep), cmp.Compare(a.Trigger, b.Trigger))
	})
}

func shortfall(c trace.Capture) trace.Unmeasured {
	what := fmt.Sprintf("the capture at step %d", c.FirstStep)
	if c.Steps > 0 {
		what = "the rest of " + what
	}
	return trace.Unmeasured{ID: "capture", What: what, Why: *c.Problem, Remedy: ptr.Deref(c.Remedy, "")}
}

func join(parts []trace.Capture) model.Capture {
	c := model.Capture{Trigger: parts[0].Trigger, FirstStep: parts[0].FirstStep, Processes: len(parts)}
	for _, part := range parts {
		c.Steps = max(c.Steps, part.Steps)
		c.Truncated = c.Truncated || part.Truncated
		c.PauseNS = stats.Larger(c.PauseNS, part.PauseNS)
	}
	before := stats.MeanOf(parts, func(c trace.Capture) *float64 { return stats.Float(c.StepBeforeNS) })
	after := stats.MeanOf(parts, func(c trace.Capture) *float64 { return stats.Float(c.StepAfterNS) })
	c.StepBeforeNS, c.StepAfterNS = stats.Whole(before), stats.Whole(after)
	if ptr.Deref(before, 0) > 0 && after != nil {
		c.SlowdownPct = new(math.Round(1e4*(*after / *before - 1)) / 100)
	}
	return c
}
