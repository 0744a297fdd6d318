package pyhook

import (
	"fmt"
	"strconv"
	"strings"
)

// This file has what a run's recorders agree on before a capture, and how one is asked for.

const (
	// DefaultSteps is the length of a capture that nobody has given one.
	DefaultSteps = 3
	// MaxSteps keeps a trace to a size that the job can hold.
	MaxSteps = 100
)

// Values of Plan.Trigger.
const (
	ByFlag    = "flag"
	ByRequest = "request"
	Steady    = "steady"
	Slower    = "slower"
)

// Plan names the steps that every rank is to capture.
type Plan struct {
	// Number is 0 for the plan that --capture gives. The others count from 1 within a run directory.
	Number  int32  `json:"number"`
	Trigger string `json:"trigger"`
	// Request is the id of the one that it answers, if any.
	Request string `json:"request"`
	First   int64  `json:"first"`
	Steps   int64  `json:"steps"`
}

// IsValid is for a plan that was read from a file.
func (p Plan) IsValid() bool {
	isKnown := p.Trigger == ByRequest || p.Trigger == Steady || p.Trigger == Slower
	return isKnown && p.First >= 0 && p.First < 1<<60 && p.Steps >= 1 && p.Steps <= MaxSteps && len(p.Request) <= 64
}

// CaptureRequest is what `gpuprof capture` leaves in a run directory.
type CaptureRequest struct {
	ID    string `json:"id"`
	Steps int64  `json:"steps"`
}

// CaptureSetting is a value of --capture. With neither field set, captures are made only on request.
type CaptureSetting struct {
	Auto bool
	Plan *Plan
}

// IsOff reports whether it asks for no capture.
func (s CaptureSetting) IsOff() bool { return s == CaptureSetting{} }

// ParseCapture reads a value of --capture. Empty is "off".
func ParseCapture(text string) (CaptureSetting, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "", "off":
		return CaptureSetting{}, nil
	case "auto":
		return CaptureSetting{Auto: true}, nil
	}
	from, to, _ := strings.Cut(text, ":")
	first, badFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 60)
	end, badEnd := strconv.ParseUint(strings.TrimSpace(to), 10, 60)
	switch {
	case badFirst != nil || badEnd != nil || end <= first:
		return CaptureSetting{}, fmt.Errorf(
			"cannot use --capture %.40q; give auto, off, or A:B for steps A to B-1, as in 20:23", text)
	case end-first > MaxSteps:
		return CaptureSetting{}, fmt.Errorf("cannot capture %d steps; give at most %d, as in --capture %d:%d",
			end-first, MaxSteps, first, first+DefaultSteps)
	}
	return CaptureSetting{Plan: &Plan{Trigger: ByFlag, First: int64(first), Steps: int64(end - first)}}, nil
}
