package model

import (
	"fmt"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Basis says what a step's duration is taken to be.
type Basis string

const (
	// OnDevice is the step's time on the GPU's clock. The rest are on the host's.
	OnDevice Basis = "device"
	// EachStep is the step's own time: no work outlives it.
	EachStep Basis = "step"
	// BetweenSynchronizes is the time per step from one synchronize to the next.
	BetweenSynchronizes Basis = "between_synchronizes"
	// HostSide is the step's own time, though the GPU may have lagged behind.
	HostSide Basis = "host"
)

// Steps describes the training steps of all processes together.
type Steps struct {
	// Count and Total are the most training steps of any process, and the sum over all. Both include warm-up. With
	// several attempts, "count", "warmup", "captured" and "steady" are the sums of each attempt's.
	Count int64 `json:"count"`
	Total int64 `json:"total"`
	// Warmup is the most warm-up steps of any process.
	Warmup int64 `json:"warmup"`
	// FirstStepsOnly is true if no process had a second step, so that the figures include warm-up.
	FirstStepsOnly bool `json:"first_steps_only"`
	// Slowed and SlowedKept are the steps that sampling slowed, and whether they are in the figures.
	Slowed     int64 `json:"slowed"`
	SlowedKept bool  `json:"slowed_kept"`
	// Captured counts the steps that a capture touched.
	Captured int64 `json:"captured"`
	// Unranked counts the steps of processes beyond a recorder's limit. Those are pooled, with one warm-up step each,
	// and are not in "ranks".
	Unranked int64 `json:"unranked"`
	// Basis is what step time means: "device", "step", "between_synchronizes" or "host"; see docs/report.md.
	Basis *Basis `json:"basis"`
	// Duration is step time on that basis. Processes with a "host" basis are left out if others synchronize.
	Duration *Distribution `json:"duration"`
	// HostDuration is the steps' durations on the host.
	HostDuration *Distribution `json:"host_duration"`
	// Phases is time on the host, keyed by "data", "forward", "backward", "optimizer", "comm", "gpu_wait", "graph",
	// "checkpoint" and "other". An unmeasured phase is nil.
	Phases map[string]*Phase `json:"phases"`
	// DevicePhases is the same on the GPU's clock, or nil if no step has those.
	DevicePhases map[string]*Phase `json:"device_phases"`
	// DeviceSampledPct is the share of the steps in "duration" that are in "device_phases".
	DeviceSampledPct *float64 `json:"device_sampled_pct"`
	// HostTiming goes with "host_duration" where the basis is "device", for comparing with a run that has only the
	// host's clock.
	HostTiming *Timing `json:"host_timing"`
	// Readings has the "mean" and "max", over training steps, of each figure that the hook measures in a step. It is
	// keyed by their columns, such as "gpu_lag_ns". The mean of a total, such as "launches", leaves out warm-up.
	Readings map[string]*Reading `json:"readings"`
	// Eval is the "total" of evaluation batches, with their "duration" and "phases" on the host, and their
	// "device_duration" and "device_phases".
	Eval Eval `json:"eval"`

	// Steady is the most steps that any process has in "duration".
	Steady int64 `json:"steady"`
	// InTurn is what a time for each step is multiplied by, or a total divided by.
	InTurn InTurn `json:"-"`
	// Firsts counts the steps with which a process began. A report on later steps has none.
	Firsts int64 `json:"-"`
	// Accumulates says that most steps have several backward passes.
	Accumulates bool `json:"-"`
	// Passes is the backward passes of a mean step.
	Passes float64 `json:"-"`
	// Tail explains the slowest steps.
	Tail *Tail `json:"tail"`
	// LaunchWaitNS is the part of a mean step's "gpu_wait" that was estimated from blocked launches. It is nil where
	// the basis is "device".
	LaunchWaitNS *int64 `json:"launch_wait_ns"`
	// P50ErrorPct and Autocorrelation are the median's standard error and the lag-1 correlation of log step time, so
	// that a saved report can be a baseline.
	P50ErrorPct     *float64 `json:"p50_error_pct"`
	Autocorrelation *float64 `json:"autocorrelation"`
	// Histogram is the "count" of steps that took about each "ns".
	Histogram *Histogram `json:"histogram"`
	// Stretches lists the first step of each stretch with new optimizers, if there are several.
	Stretches []int64  `json:"stretches"`
	History   []Period `json:"-"`
	Stalls    []Stall  `json:"-"`
	Epochs    Epochs   `json:"-"`
	// Late has the steps in which one rank came latest to where the ranks meet.
	Late []Late `json:"-"`
}

// Timing is what a comparison needs of some steps, beside their durations.
type Timing struct {
	// These are what "steps" would have with no other clock.
	Basis           Basis    `json:"basis"`
	Steady          int64    `json:"steady"`
	P50ErrorPct     *float64 `json:"p50_error_pct"`
	Autocorrelation *float64 `json:"autocorrelation"`
	// Histogram is likewise the "count" of steps that took about each "ns".
	Histogram *Histogram `json:"histogram"`
}

// Reading is one of trace.Readings, over some steps.
type Reading struct {
	Mean float64 `json:"mean"`
	Max  int64   `json:"max"`
}

// Sum is that of Count values.
type Sum struct {
	Count int64
	Total float64
}

// IsOnDevice says that Duration is on the GPU's clock.
func (s *Steps) IsOnDevice() bool { return s.Basis != nil && *s.Basis == OnDevice }

// LeadingPhases are those on the GPU's clock or, with none, the host's. History, Tail and Stalls go by them.
func (s *Steps) LeadingPhases() map[string]*Phase {
	if s.DevicePhases != nil {
		return s.DevicePhases
	}
	return s.Phases
}

// LeadingPhaseNS is the part of the mean step that one of those takes, or 0 if it was not measured.
func (s *Steps) LeadingPhaseNS(name string) float64 {
	switch {
	case s.DevicePhases == nil:
		return s.PhaseNS(name)
	case s.DevicePhases[name] == nil:
		return 0
	}
	return s.DevicePhases[name].SharePct / 100 * float64(s.Duration.MeanNS)
}

// InTurn counts the steps that ran one after another: over restarts and launches, but not over ranks.
type InTurn struct {
	// AfterWarmup has them all but warm-up, and Timed only those in the step time.
	AfterWarmup, Timed int64
}

// PhaseNames lists the keys of Steps.Phases in the order of a step.
var PhaseNames = func() (names []string) {
	for _, phase := range new(trace.Step).Phases() {
		names = append(names, phase.Name)
	}
	return names
}()

// PhaseInWords is for a sentence, in which "other" alone would read as an adjective.
func PhaseInWords(name string) string {
	if name == "other" {
		return "the rest of the step (other)"
	}
	return name
}

// Phase describes one phase over the steps that measured it.
type Phase struct {
	Distribution
	// SharePct is its share of a step.
	SharePct  float64    `json:"share_pct"`
	Histogram *Histogram `json:"-"`
	GPUUse
}

// Eval describes the batches that trained nothing.
type Eval struct {
	Total    int64             `json:"total"`
	Duration *Distribution     `json:"duration"`
	Phases   map[string]*Phase `json:"phases"`
	// These are nil unless the batches were timed on the GPU's clock.
	DeviceDuration *Distribution     `json:"device_duration"`
	DevicePhases   map[string]*Phase `json:"device_phases"`
}

// Rank is one process that trained.
type Rank struct {
	// These are a process that trained.
	Rank *int32 `json:"rank"`
	Host string `json:"host"`
	PID  int32  `json:"pid"`
	// These are its steps, its warm-up steps, and the warm-up's length.
	Steps    int64 `json:"steps"`
	Warmup   int64 `json:"warmup"`
	WarmupNS int64 `json:"warmup_ns"`
	// These are its number of ranks, torchrun's restarts, its attempt, and its first step's start.
	WorldSize *int32    `json:"world_size"`
	Restart   *int32    `json:"restart"`
	Attempt   *int      `json:"attempt"`
	StartedAt time.Time `json:"started_at"`
	// PhasesNS is each phase's median on the host or, where only some steps synchronize, its mean. An unmeasured phase
	// is nil.
	PhasesNS map[string]*int64 `json:"phases_ns"`
	// DevicePhasesNS is each phase's median on the GPU's clock, or nil if no step has those.
	DevicePhasesNS map[string]*int64 `json:"device_phases_ns"`
	// Basis and Duration are as in "steps".
	Basis    Basis         `json:"basis"`
	Duration *Distribution `json:"duration"`
	// GCStepNS is its garbage collector's time in a mean step.
	GCStepNS *int64 `json:"gc_step_ns"`
	// Memory is what its allocator held, or nil if that was not read.
	Memory *Allocator `json:"memory"`
	// Lines has their time in its mean step.
	Lines map[Line]float64 `json:"-"`
	// Timed counts the steps in Duration, and Captured those that a capture keeps out of every figure.
	Timed, Captured int64 `json:"-"`
	// HostSteps has the rows' own durations of the steady steps, and Phases divides exactly those.
	HostSteps Total            `json:"-"`
	Phases    map[string]Total `json:"-"`
	// DevicePhases has the phases of its sampled steps on the GPU's clock, or is nil.
	DevicePhases map[string]Total `json:"-"`
	// History is on the host's clock. DeviceHistory is on the GPU's, and nil unless that is its basis.
	History, DeviceHistory []Cell `json:"-"`
	// Readings sums each of trace.Readings that its training steps have.
	Readings map[string]Sum `json:"-"`
	// FirstStep is above 0 in a report on later steps.
	FirstStep int64 `json:"-"`
}

// ID gives the process's.
func (r Rank) ID() trace.ProcessID { return trace.ProcessID{Host: r.Host, PID: r.PID} }

// Name is its rank, or else its pid.
func (r Rank) Name() string {
	if r.Rank == nil {
		return fmt.Sprint("pid ", r.PID)
	}
	return fmt.Sprint("rank ", *r.Rank)
}

// MeanNS is a phase's part of the process's mean steady step, or 0 if it was not measured.
func (r Rank) MeanNS(phase string) float64 {
	return r.Phases[phase].SumNS / float64(max(r.HostSteps.Count, 1))
}

// LeadingMeanNS is MeanNS on the GPU's clock or, with no phases on that, on the host.
func (r Rank) LeadingMeanNS(phase string) (ns float64, isMeasured bool) {
	if r.DevicePhases == nil {
		_, isMeasured = r.Phases[phase]
		return r.MeanNS(phase), isMeasured
	}
	total, isMeasured := r.DevicePhases[phase]
	// Every sampled step has other.
	return total.SumNS / float64(max(r.DevicePhases["other"].Count, 1)), isMeasured
}

// LaterSteps counts those after the step with which the process began.
func (r Rank) LaterSteps() int64 { return r.Steps - max(1-r.FirstStep, 0) }

// PhaseNS is a phase's part of the mean step on the host, or 0 if it was not measured.
func (s *Steps) PhaseNS(name string) float64 {
	if s.Phases[name] == nil || s.HostDuration == nil {
		return 0
	}
	return s.Phases[name].SharePct / 100 * float64(s.HostDuration.MeanNS)
}

// LagNS is how far the GPU is behind the host at the end of a mean step, or 0 if that was not measured.
func (s *Steps) LagNS() float64 {
	if lag := s.Readings[trace.GPULag]; lag != nil {
		return lag.Mean
	}
	return 0
}
