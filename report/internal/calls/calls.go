// Package calls summarises the calls and windows tables.
package calls

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// minCoverage keeps a nonsensical row from scaling a count to infinity.
	minCoverage = 1e-12

	// An estimate whose interval spans more than this ratio says too little.
	widestInterval = 10
)

// Summary accumulates calls. Its zero value is empty.
type Summary struct {
	Functions map[string]*function
	Processes map[trace.ProcessID]*process
}

// function has one API's sums. The floats are scaled up for sampling.
type function struct {
	Called, Sampled           bool
	Kind, Direction           string
	Seen                      int64
	Captured, Failures, Bytes float64
	// InSteps is of the training steps after the first, less their checkpoints.
	All, InSteps, InFirstStep cost
	WithBytes, WithoutBytes   bool
	Latency                   stats.Durations
	Windows                   map[trace.ProcessID]*stats.Windows
}

type cost struct{ Count, NS float64 }

func (c *cost) add(more cost) { c.Count, c.NS = c.Count+more.Count, c.NS+more.NS }

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Calls {
		s.addCall(&rows.Calls[i])
	}
	for i := range rows.Windows {
		s.addWindow(&rows.Windows[i])
	}
}

// addCall takes a row of the calls table.
func (s *Summary) addCall(row *trace.Call) {
	f := stats.Entry(&s.Functions, row.API)
	f.Called, f.Kind = true, row.Kind
	f.Sampled = f.Sampled || row.Coverage != 1
	scale := 1.0
	if row.Coverage > minCoverage && row.Coverage < 1 {
		scale = 1 / row.Coverage
	}
	scaled := cost{scale * float64(row.Count), scale * float64(row.TotalNS)}
	if row.Captured {
		f.Captured += scaled.Count
		return
	}
	f.Seen += row.Count
	f.All.add(scaled)
	f.Failures += scale * float64(row.Failures)
	switch {
	case ptr.Deref(row.StepKind, "") != trace.Train || row.Step == nil || ptr.Deref(row.Phase, "") == "checkpoint":
	case *row.Step == 0:
		f.InFirstStep.add(scaled)
	default:
		f.InSteps.add(scaled)
		s.addToProcess(row, scale)
	}
	if row.Bytes != nil {
		f.WithBytes = true
		f.Bytes += scale * float64(*row.Bytes)
	} else {
		f.WithoutBytes = true
	}
	f.addDirection(ptr.Deref(row.Direction, ""))
	for i := range min(len(row.LatencyNS), len(row.LatencyCount)) {
		f.Latency.AddWeighted(row.LatencyNS[i], scale*float64(row.LatencyCount[i]))
	}
}

func (f *function) addDirection(direction string) {
	if f.Direction == "" {
		f.Direction = direction
	} else if direction != "" && direction != f.Direction {
		f.Direction = "mixed"
	}
}

// Merge takes over the calls of another recorder.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.Processes, other.Processes, (*process).merge)
	stats.MergeMaps(&s.Functions, other.Functions, func(f, o *function) {
		f.Called, f.Sampled, f.Kind = f.Called || o.Called, f.Sampled || o.Sampled, cmp.Or(f.Kind, o.Kind)
		f.Seen += o.Seen
		f.Captured += o.Captured
		f.Failures += o.Failures
		f.Bytes += o.Bytes
		f.WithBytes = f.WithBytes || o.WithBytes
		f.WithoutBytes = f.WithoutBytes || o.WithoutBytes
		f.All.add(o.All)
		f.InSteps.add(o.InSteps)
		f.InFirstStep.add(o.InFirstStep)
		f.addDirection(o.Direction)
		f.Latency.Merge(&o.Latency)
		stats.MergeMaps(&f.Windows, o.Windows, (*stats.Windows).Merge)
	})
}

// addWindow takes a row of the windows table.
func (s *Summary) addWindow(row *trace.Window) {
	f := stats.Entry(&s.Functions, row.API)
	f.Sampled = true
	id := row.ID()
	if !stats.HasRoom(f.Windows, id, model.MaxProcesses) {
		id = trace.ProcessID{}
	}
	stats.Entry(&f.Windows, id).Add(row.Count, row.EstimatedCount, row.DurationNS, row.PeriodNS)
}

// Describe lists the functions that were seen called, costliest first. It needs the report's steps and cards.
func (s *Summary) Describe(r *model.Report, _ []trace.Manifest) {
	for api, f := range s.Functions {
		if f.Called {
			r.Calls = append(r.Calls, f.figures(api, r))
		}
	}
	slices.SortFunc(r.Calls, func(a, b model.Call) int {
		return cmp.Or(cmp.Compare(b.TotalNS, a.TotalNS), cmp.Compare(a.API, b.API))
	})
	r.Pipeline = s.isPipeline(r.Ranks)
	s.addLaunchWaits(r)
}

func (f *function) figures(api string, r *model.Report) model.Call {
	// The order of a sum of floats is fixed, so that reports repeat exactly.
	ids := slices.SortedFunc(maps.Keys(f.Windows), trace.ProcessID.Compare)
	windows, scale := lo.Map(ids, func(id trace.ProcessID, _ int) *stats.Windows { return f.Windows[id] }), 1.0
	if f.All.Count > 0 {
		scale += stats.Unseen(windows) / f.All.Count
	}
	call := model.Call{
		API: api, Kind: f.Kind, Count: stats.Round(scale * f.All.Count), Estimated: f.Sampled, Seen: f.Seen,
		Captured: stats.Round(f.Captured), Failures: stats.Round(scale * f.Failures),
		TotalNS: stats.Round(scale * f.All.NS), Direction: lo.EmptyableToPtr(f.Direction),
	}
	// The first step of each process is left out, unless it is from the middle of a job.
	steps, inSteps := r.Steps.Total-r.Steps.Firsts, f.InSteps
	if r.Job.Imported {
		steps = r.Steps.Total
		inSteps.add(f.InFirstStep)
	}
	if steps > 0 {
		call.PerStep = new(math.Round(1e3*scale*inSteps.Count/float64(steps)) / 1e3)
		call.StepNS = new(stats.Round(scale * inSteps.NS / float64(steps)))
	}
	if f.WithBytes {
		call.Bytes, call.BytesPartial = new(stats.Round(scale*f.Bytes)), f.WithoutBytes
	}
	if d := f.Latency.Distribution(); d != nil {
		call.P50NS, call.P99NS, call.Histogram = &d.P50NS, &d.P99NS, f.Latency.Histogram()
	}
	if len(f.Windows) > 0 && call.P50NS != nil {
		// Margins, because the count also has exact rows, and in a killed run the
		// two tables end at different times.
		below, above := stats.Margins(windows, float64(*call.P50NS))
		call.CountLow = new(max(stats.Round(f.All.Count-below), f.Seen))
		call.CountHigh = new(max(stats.Round(f.All.Count+above), call.Count))
		call.TooFewSamples = *call.CountHigh/widestInterval > *call.CountLow
	}
	return call
}
