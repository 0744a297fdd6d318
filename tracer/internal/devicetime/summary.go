package devicetime

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Coverage is how much of a trace could be used.
type Coverage struct {
	// Card is the name of the process's card, if it used one that the trace names.
	Card string
	// Steps counts the training steps. Unmarked says that the trace showed none, so that all of it is taken for one.
	Steps    int64
	Unmarked bool
	// These are as in the trace.
	Truncated bool
	Malformed int64
	// OtherCards counts the activities that are not on the busiest card.
	OtherCards int64
	// NoLaunches says that the card ran something, and that none of it has its launch in the trace.
	NoLaunches bool
	// LostSteps counts the steps whose GPU time is left out, and Loss says why.
	// StrayLaunches counts the launches with no kernel in the others.
	LostSteps, StrayLaunches int64
	Loss                     Loss
}

// Summary is what a manifest says of an analysis.
type Summary struct {
	Place
	Coverage
}

// Summarise keeps no reference to the analysis.
func (a *Analysis) Summarise(place Place) Summary { return Summary{place, a.Coverage} }

const traceLess = "trace fewer steps, or raise ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB in a file that KINETO_CONFIG names"

var lossReasons = map[Loss]struct{ why, remedy string }{
	LostKernels: {"the trace has launches without their kernels, as when CUPTI's buffer fills or CUPTI fails", traceLess},
	LostGraphs: {
		"the trace has launches of CUDA graphs without their kernels, which some drivers leave out",
		"use CUDA 13.1 Update 1 or later, or `nsys profile --cuda-graph-trace=node`",
	},
	LostLaunches: {
		"the trace has kernels without their launches, as when CUPTI drops records or PyTorch is older than its CUDA",
		"trace fewer steps, or upgrade PyTorch",
	},
	LostBoth: {"the trace's records of CUDA break off while the job goes on, as when CUPTI's buffer fills", traceLess},
	LostAll: {
		"the trace has no record of CUDA, as when CUPTI fails, another tool holds it, or only the CPU is traced",
		"check that torch.profiler shows kernels on that machine, with ProfilerActivity.CUDA and no other profiler",
	},
}

func (s Summary) lostTime() trace.Unmeasured {
	reason := lossReasons[s.Loss]
	if s.Truncated {
		reason.why, reason.remedy = "the trace is truncated", "free space where it is written, and trace again"
	}
	gap := trace.Unmeasured{ID: "device", What: "the GPU's time", Why: reason.why, Remedy: reason.remedy}
	if s.LostSteps < s.Steps {
		gap.ID = "device_steps"
		gap.What += fmt.Sprintf(" in %d of %d captured steps", s.LostSteps, s.Steps)
	}
	if s.Process.Rank != nil {
		gap.What += " on at least one rank"
	}
	return gap
}

// Describe fills in a capture, and tells a manifest what that lacks.
func (s Summary) Describe(c *trace.Capture, m *trace.Manifest) {
	c.Number, c.Host, c.PID, c.Rank = s.Capture, s.Process.Host, s.Process.PID, s.Process.Rank
	c.FirstStep, c.Steps, c.Truncated = s.FirstStep, s.Steps, s.Truncated
	if c.LostSteps = s.LostSteps; s.NoLaunches {
		c.LostSteps = s.Steps
	}
	c.Card = lo.EmptyableToPtr(s.Card)
	m.Losses["trace_events_malformed"] += s.Malformed
	m.Losses["trace_kernels_lost"] += s.StrayLaunches
	if gap := s.lostTime(); s.LostSteps > 0 && !slices.Contains(m.Unmeasured, gap) {
		m.AddUnmeasured(gap)
	}
	lack := func(id, what, why, remedy string) {
		if !m.HasUnmeasured(id) {
			m.AddUnmeasured(trace.Unmeasured{ID: id, What: what, Why: why, Remedy: remedy})
		}
	}
	if s.Unmarked {
		lack("trace_steps", "where steps end", "the trace shows none, so all of it is taken for one",
			"give the profiler a schedule, and call its step() after each")
	}
	if s.NoLaunches {
		lack("device", "the GPU's time", "the trace has none of the calls that launched its kernels",
			"trace with both ProfilerActivity.CPU and ProfilerActivity.CUDA")
	}
	if s.OtherCards > 0 {
		lack("other_cards", "a process's other cards", fmt.Sprintf("only its busiest is counted, which leaves out %d kernels and copies", s.OtherCards),
			"give each card a process of its own")
	}
}
