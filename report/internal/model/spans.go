package model

import (
	"slices"
	"strings"
)

// Span is the ranges of one name, or the checkpoints, over all processes. For a
// framework's ranges, the distribution is of their sum in a step.
type Span struct {
	// Name is its name, and Kind is "range", "framework" or "checkpoint".
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Count and TotalNS are its number and time. A framework family's distribution is of its sum in a step.
	Count   int64 `json:"count"`
	TotalNS int64 `json:"total_ns"`
	Distribution
	// DeviceDuration is its time on the GPU's clock, where that was measured.
	DeviceDuration *Distribution `json:"device_duration"`
}

// LeadingTotalNS is about its total on the GPU's clock or, with no time on that, on the host.
func (s Span) LeadingTotalNS() int64 {
	if s.DeviceDuration != nil {
		return s.DeviceDuration.MeanNS * s.Count
	}
	return s.TotalNS
}

// Metric is a value that the job reported. A NaN or an infinity is nil.
type Metric struct {
	// These are its name, how often it was reported, and how often as NaN or infinity.
	Name      string `json:"name"`
	Count     int64  `json:"count"`
	NotFinite int64  `json:"not_finite"`
	// These are over all processes, and nil where not finite.
	First *float64    `json:"first"`
	Last  *float64    `json:"last"`
	Min   *float64    `json:"min"`
	Max   *float64    `json:"max"`
	Curve []StepValue `json:"-"`
}

// StepValue is a mean over a range of steps.
type StepValue struct {
	FirstStep, LastStep int64
	Value               float64
}

// LossesFirst gives a copy that starts with the one named loss, and then those that have the word in their names, training's first.
func LossesFirst(metrics []Metric) []Metric {
	order := func(m Metric) int {
		switch name := strings.ToLower(m.Name); {
		case name == "loss":
			return 0
		case !strings.Contains(name, "loss") || strings.HasPrefix(name, "losses/") && strings.Count(name, "loss") == 1:
			return 3
		case strings.Contains(name, "train"):
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(metrics), func(a, b Metric) int { return order(a) - order(b) })
}
