package captures

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A window is at least this long, in both ways.
	windowSteps, windowNS = 10, int64(time.Second)
	// Steps are steady once two windows agree so well, or else after so many.
	steadyWithin, maxUnsteadyWindows = 0.10, 10
	// They are slower once two windows each take so many times as long as at the last capture.
	slowerRatio = 1.2
	// A capture has left a slowdown if so many windows after it all take so many times as long as before.
	lastingWindows, lastingRatio = 3, 1.05
	windowsToRetry, maxRefusals  = 30, 3
	// These stand for a capture's pause until one has been measured.
	guessedPauseNS, guessedCUDAPauseNS = int64(time.Second), int64(3 * time.Second)
)

// policy decides when `--capture auto` captures, from one process's steps.
type policy struct {
	budget float64

	window pace
	// recent has the usual step of the latest windows since the last capture, and windows counts all of those.
	recent  []int64
	windows int
	// atCapture is the usual step before the last capture, or 0.
	atCapture int64
	hasSteady bool
	// slowedDown ends automatic captures.
	slowedDown bool
	// retryAt is a value of windows.
	refusals, retryAt int

	pausedNS, longestPauseNS int64
}

func (p *policy) add(step *trace.Step) {
	p.window.add(step)
	if len(p.window.durations) < windowSteps || p.window.totalNS < windowNS {
		return
	}
	p.recent, p.window = append(p.recent, p.window.usual()), pace{}
	p.recent, p.windows = p.recent[max(len(p.recent)-lastingWindows, 0):], p.windows+1
	if p.windows == lastingWindows && p.atCapture > 0 && exceeds(slices.Min(p.recent), p.atCapture, lastingRatio) {
		p.slowedDown = true
	}
}

func exceeds(ns, base int64, ratio float64) bool { return float64(ns) > ratio*float64(base) }

// noteCapture is for any capture that was made, whoever asked for it.
func (p *policy) noteCapture(trigger string, pauseNS int64) {
	p.pausedNS, p.longestPauseNS = p.pausedNS+pauseNS, max(p.longestPauseNS, pauseNS)
	p.hasSteady = p.hasSteady || trigger == pyhook.Steady
	p.atCapture = lo.LastOr(p.recent, p.atCapture)
	p.window, p.recent, p.windows, p.retryAt = pace{}, nil, 0, 0
}

// noteRefusal is for an automatic capture that could not be made. It is tried again later, a few times.
func (p *policy) noteRefusal() {
	p.refusals++
	p.retryAt = p.windows + windowsToRetry
}

// trigger says why a capture is due, or is empty.
func (p *policy) trigger() string {
	if p.slowedDown || p.refusals >= maxRefusals || p.windows < max(2, p.retryAt) || p.atCapture > 0 && p.windows < lastingWindows {
		return ""
	}
	before, last := p.recent[len(p.recent)-2], p.recent[len(p.recent)-1]
	isSteady := math.Abs(float64(last-before)) <= steadyWithin*float64(before) || p.windows >= maxUnsteadyWindows
	switch {
	case !p.hasSteady && isSteady:
		return pyhook.Steady
	case p.hasSteady && p.atCapture > 0 && exceeds(min(before, last), p.atCapture, slowerRatio):
		return pyhook.Slower
	}
	return ""
}

// affordableAfter is how long the job must have run for one more pause to fit in the budget.
func (p *policy) affordableAfter(usesCUDA bool) time.Duration {
	next := cmp.Or(p.longestPauseNS, lo.Ternary(usesCUDA, guessedCUDAPauseNS, guessedPauseNS))
	return time.Duration(min(float64(p.pausedNS+next)/p.budget, 1<<62))
}

// Steps before a capture are compared with those after it, with so many on each side.
const fewestToCompare, mostToCompare = 5, 50

// pace is some steps that no capture touched.
type pace struct {
	durations []int64
	totalNS   int64
	// runsAhead means that some step was not timed on its card and did not wait for it, so that single steps say little.
	runsAhead bool
}

func (p *pace) add(step *trace.Step) {
	p.durations, p.totalNS = append(p.durations, step.TimeNS()), p.totalNS+step.TimeNS()
	p.runsAhead = p.runsAhead || step.DeviceDurationNS == nil && step.Synchronized != nil && !*step.Synchronized
}

// keep drops all but the latest n.
func (p *pace) keep(n int) {
	for len(p.durations) > n {
		p.durations, p.totalNS = p.durations[1:], p.totalNS-p.durations[0]
	}
}

// usual is the time of a step, or 0 if there is none.
func (p *pace) usual() int64 {
	switch n := len(p.durations); {
	case n == 0:
		return 0
	case p.runsAhead:
		return p.totalNS / int64(n)
	default:
		return median.High(p.durations)
	}
}

// figure is usual, or nil for too few steps.
func (p *pace) figure() *int64 {
	return lo.Ternary(len(p.durations) >= fewestToCompare, new(p.usual()), nil)
}
