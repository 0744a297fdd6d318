package devicetime

import (
	"fmt"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary is what a manifest says of an analysis.
type Summary struct {
	Place
	Steps                 int64
	Card                  string
	Truncated, Unmarked   bool
	Malformed, OtherCards int64
	// NoLaunches says that the card ran something, and that none of it has its launch in the trace.
	NoLaunches bool
}

// Summarise keeps no reference to the analysis.
func (a *Analysis) Summarise(place Place) Summary {
	return Summary{
		Place:      place,
		Steps:      a.Steps,
		Card:       a.Card,
		Truncated:  a.trace.Truncated,
		Unmarked:   a.Unmarked,
		Malformed:  a.trace.Malformed,
		OtherCards: a.OtherCards,
		NoLaunches: a.Unlaunched > 0 && a.trace.Activities.Len() == 0,
	}
}

// Describe fills in a capture, and tells a manifest what that lacks.
func (s Summary) Describe(c *trace.Capture, m *trace.Manifest) {
	c.Number, c.Host, c.PID, c.Rank = s.Capture, s.Process.Host, s.Process.PID, s.Process.Rank
	c.FirstStep, c.Steps, c.Truncated = s.FirstStep, s.Steps, s.Truncated
	if s.Card != "" {
		c.Card = &s.Card
	}
	m.Losses["trace_events_malformed"] += s.Malformed
	lack := func(id, what, why, remedy string) {
		if !slices.ContainsFunc(m.Unmeasured, func(u trace.Unmeasured) bool { return u.ID == id }) {
			m.Unmeasured = append(m.Unmeasured, trace.Unmeasured{ID: id, What: what, Why: why, Remedy: remedy})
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
