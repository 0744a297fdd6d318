package compare

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Clock is the one on which step times are compared.
type Clock string

// The clocks.
const (
	DeviceClock Clock = "device"
	HostClock   Clock = "host"
)

const (
	// The host's clock stands for the GPU's if the two agree this closely on a run's usual steps, and on its slow ones.
	usualGap, tailGap = 0.03, 0.25
	// A host whose waits were not seen, and whose steps take under this share of a card's, may only be running ahead.
	aheadShare = 0.5
)

// Timed is some runs whose step times are on one clock.
type Timed struct {
	Runs []Run
	// Clock is nil if there is an Obstacle, or a run has no steps. Runs are then as they came.
	Clock *Clock
	// Note says why runs that have the GPU's clock were put on the host's.
	Note string
	// Obstacle says why no clock will do, and what to do about it.
	Obstacle string
}

// OnOneClock gives the runs on the GPU's clock if all have it, and otherwise on the host's.
func OnOneClock(runs []Run) Timed {
	onDevice, onHost := lo.FilterReject(runs, func(run Run, _ int) bool { return run.Steps.IsOnDevice() })
	switch {
	case slices.ContainsFunc(runs, func(run Run) bool { return run.Steps.Duration == nil }):
		return Timed{Runs: runs}
	case len(onHost) == 0:
		return Timed{Runs: runs, Clock: new(DeviceClock)}
	case len(onDevice) == 0:
		return Timed{Runs: runs, Clock: new(HostClock)}
	}
	for _, host := range onHost {
		for _, device := range onDevice {
			if why := whyUnlike(&host.Steps, &device.Steps); why != "" {
				return Timed{Runs: runs, Obstacle: fmt.Sprintf("%s is timed only on the host's clock, %s. "+
					"Record it again with `gpuprof run`, and --device-timing on", host.Path, why)}
			}
		}
	}
	t := Timed{Runs: slices.Clone(runs), Clock: new(HostClock)}
	t.Note = "Step times are compared on the host's clock, since " + onHost[0].Path + " has no other."
	for i, run := range runs {
		if run.Steps.IsOnDevice() {
			t.Runs[i].Report = onHostClock(run.Report, *onHost[0].Steps.Basis)
		}
	}
	return t
}

// whyUnlike takes steps on the host's clock alone, and steps on the GPU's.
// It is empty if their durations on the host mean the same, and hide nothing that the GPU's clock shows.
func whyUnlike(h, d *model.Steps) string {
	sawWaits := *h.Basis == model.EachStep && h.Phases["gpu_wait"] != nil
	switch hidden := hiddenFromHost(d); {
	case *h.Basis == model.BetweenSynchronizes:
		return "between synchronizes, while the other run is timed step by step on the GPU's"
	case hidden != "":
		return "which would hide a change: in the other run, " + hidden
	case *h.Basis == model.HostSide && d.HostTiming.Basis != model.HostSide:
		return "and never waits for the GPU, as the other run does"
	case !sawWaits && float64(h.Duration.P50NS) < aheadShare*float64(d.Duration.P50NS):
		return fmt.Sprintf("and its steps of %s may leave out the GPU's work", units.Duration(h.Duration.P50NS))
	}
	return ""
}

// hiddenFromHost names a figure on which a run's two clocks disagree, or is empty.
func hiddenFromHost(s *model.Steps) string {
	for _, figure := range []struct {
		name         string
		host, device int64
		gap          float64
	}{
		{"the median step", s.HostDuration.P50NS, s.Duration.P50NS, usualGap},
		{"the mean step", s.HostDuration.MeanNS, s.Duration.MeanNS, usualGap},
		{"p99", s.HostDuration.P99NS, s.Duration.P99NS, tailGap},
	} {
		if math.Abs(float64(figure.host-figure.device)) > figure.gap*float64(figure.device) {
			return fmt.Sprintf("%s is %s on the host and %s on the GPU",
				figure.name, units.Duration(figure.host), units.Duration(figure.device))
		}
	}
	return ""
}

// onHostClock gives a copy whose step time, and all that follows from it, is the host's.
func onHostClock(r *model.Report, basis model.Basis) *model.Report {
	copied, host := *r, r.Steps.HostTiming
	s := &copied.Steps
	s.Basis, s.Duration, s.DevicePhases = &basis, s.HostDuration, nil
	s.Steady, s.Histogram = host.Steady, host.Histogram
	s.P50ErrorPct, s.Autocorrelation = host.P50ErrorPct, host.Autocorrelation
	copied.Ledger, copied.Prediction = nil, nil
	copied.Unmeasured = slices.Clone(r.Unmeasured)
	summary.AddThroughput(&copied, trace.Workload{})
	return &copied
}
