// Package calls summarises the calls and windows tables.
package calls

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// maxProcesses bounds the processes whose windows of a function are kept apart.
	maxProcesses = 1 << 14
	// minCoverage keeps a nonsensical row from scaling a count to infinity.
	minCoverage = 1e-12

	mixedDirections = "mixed"
)

// Summary accumulates calls. Its zero value is empty.
type Summary struct {
	functions map[string]*function
}

type processID struct {
	host string
	pid  int32
}

// function has one API's sums. The floats are scaled up for sampling.
type function struct {
	called, sampled                           bool
	kind, direction                           string
	seen                                      int64
	count, captured, failures, bytes, totalNS float64
	// inSteps and inStepsNS are of the training steps after the first.
	inSteps, inStepsNS      float64
	withBytes, withoutBytes bool
	latency                 stats.Durations
	windows                 map[processID]*stats.Windows
}

func (s *Summary) function(api string) *function {
	f := s.functions[api]
	if f == nil {
		if s.functions == nil {
			s.functions = map[string]*function{}
		}
		f = &function{windows: map[processID]*stats.Windows{}}
		s.functions[api] = f
	}
	return f
}

// Add takes a row of the calls table.
func (s *Summary) Add(row *trace.Call) {
	f := s.function(row.API)
	f.called, f.kind = true, row.Kind
	f.sampled = f.sampled || row.Coverage != 1
	scale := 1.0
	if row.Coverage > minCoverage && row.Coverage < 1 {
		scale = 1 / row.Coverage
	}
	if row.Captured {
		f.captured += scale * float64(row.Count)
		return
	}
	f.seen += row.Count
	f.count += scale * float64(row.Count)
	f.failures += scale * float64(row.Failures)
	f.totalNS += scale * float64(row.TotalNS)
	if row.StepKind != nil && *row.StepKind == trace.Train && row.Step != nil && *row.Step > 0 {
		f.inSteps, f.inStepsNS = f.inSteps+scale*float64(row.Count), f.inStepsNS+scale*float64(row.TotalNS)
	}
	if row.Bytes != nil {
		f.withBytes = true
		f.bytes += scale * float64(*row.Bytes)
	} else {
		f.withoutBytes = true
	}
	if row.Direction != nil {
		f.addDirection(*row.Direction)
	}
	for i := range min(len(row.LatencyNS), len(row.LatencyCount)) {
		f.latency.AddWeighted(row.LatencyNS[i], scale*float64(row.LatencyCount[i]))
	}
}

func (f *function) addDirection(direction string) {
	if f.direction != "" && direction != "" && f.direction != direction {
		direction = mixedDirections
	}
	f.direction = cmp.Or(direction, f.direction)
}

// Merge takes over the calls of another recorder.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.functions, other.functions, func(f, o *function) {
		f.called, f.sampled, f.kind = f.called || o.called, f.sampled || o.sampled, cmp.Or(f.kind, o.kind)
		f.seen, f.count, f.captured, f.failures = f.seen+o.seen, f.count+o.count, f.captured+o.captured, f.failures+o.failures
		f.bytes, f.totalNS, f.withBytes, f.withoutBytes = f.bytes+o.bytes, f.totalNS+o.totalNS, f.withBytes || o.withBytes, f.withoutBytes || o.withoutBytes
		f.inSteps, f.inStepsNS = f.inSteps+o.inSteps, f.inStepsNS+o.inStepsNS
		f.addDirection(o.direction)
		f.latency.Merge(&o.latency)
		stats.MergeMaps(&f.windows, o.windows, (*stats.Windows).Merge)
	})
}

// AddWindow takes a row of the windows table.
func (s *Summary) AddWindow(row *trace.Window) {
	f := s.function(row.API)
	f.sampled = true
	id := processID{row.Host, row.PID}
	if f.windows[id] == nil && len(f.windows) >= maxProcesses {
		id = processID{}
	}
	if f.windows[id] == nil {
		f.windows[id] = &stats.Windows{}
	}
	f.windows[id].Add(row.Count, row.EstimatedCount, row.DurationNS, row.PeriodNS)
}

// Figures lists the functions that were seen called, costliest first. steps are those of all processes, less the first of each.
func (s *Summary) Figures(steps int64) []figures.Call {
	calls := []figures.Call{}
	for api, f := range s.functions {
		if f.called {
			calls = append(calls, f.figures(api, steps))
		}
	}
	slices.SortFunc(calls, func(a, b figures.Call) int {
		return cmp.Or(cmp.Compare(b.TotalNS, a.TotalNS), cmp.Compare(a.API, b.API))
	})
	return calls
}

func (f *function) figures(api string, steps int64) figures.Call {
	windows, scale := f.windowsInOrder(), 1.0
	if f.count > 0 {
		scale += stats.Unseen(windows) / f.count
	}
	call := figures.Call{
		API: api, Kind: f.kind, Count: stats.Round(scale * f.count), Estimated: f.sampled, Seen: f.seen,
		Captured: stats.Round(f.captured), Failures: stats.Round(scale * f.failures), TotalNS: stats.Round(scale * f.totalNS),
	}
	if steps > 0 {
		call.PerStep, call.StepNS = new(math.Round(1e3*scale*f.inSteps/float64(steps))/1e3), new(stats.Round(scale*f.inStepsNS/float64(steps)))
	}
	if f.withBytes {
		call.Bytes, call.BytesPartial = new(stats.Round(scale*f.bytes)), f.withoutBytes
	}
	if f.direction != "" {
		call.Direction = new(f.direction)
	}
	if d := f.latency.Distribution(); d != nil {
		call.P50NS, call.P99NS, call.Histogram = &d.P50NS, &d.P99NS, f.latency.Histogram()
	}
	if len(f.windows) > 0 && call.P50NS != nil {
		// Margins, because the count also has exact rows, and in a killed run the
		// two tables end at different times.
		below, above := stats.Margins(windows, float64(*call.P50NS))
		call.CountLow, call.CountHigh = new(max(stats.Round(f.count-below), f.seen)), new(max(stats.Round(f.count+above), call.Count))
	}
	return call
}

// windowsInOrder fixes the order of a sum of floats, so that reports repeat exactly.
func (f *function) windowsInOrder() (windows []*stats.Windows) {
	for _, id := range slices.SortedFunc(maps.Keys(f.windows), func(a, b processID) int {
		return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.pid, b.pid))
	}) {
		windows = append(windows, f.windows[id])
	}
	return windows
}
