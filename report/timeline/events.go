package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type track int

const (
	stepTrack track = iota
	phaseTrack
	rangeTrack
	// These are on the GPU's clock.
	deviceStepTrack
	devicePhaseTrack
	deviceRangeTrack
	kernelTrack
)

var (
	trackNames = []string{"steps", "phases", "ranges", "GPU steps", "GPU phases", "GPU ranges", "kernels"}
	// A framework's sums over a step have no place in time.
	spanTracks = map[string]track{
		trace.PhaseSpan:           phaseTrack,
		trace.CheckpointSpan:      rangeTrack,
		trace.RangeSpan:           rangeTrack,
		trace.FrameworkSampleSpan: rangeTrack,
	}
)

// reading is one of trace.Readings, at the end of a step.
type reading struct {
	column string
	at     time.Time
	value  int64
}

type slice struct {
	track track
	name  string
	start time.Time
	ns    int64
	args  map[string]any
	// stream gives kernels a track each.
	stream int32
}

// place is the group of lanes that a slice is drawn in.
type place struct {
	track  track
	stream int32
}

func (p place) String() string {
	if p.track == kernelTrack {
		return fmt.Sprint("GPU stream ", p.stream)
	}
	return trackNames[p.track]
}

type event struct {
	Type     string         `json:"ph"`
	Name     string         `json:"name"`
	Category string         `json:"cat,omitempty"`
	PID      int            `json:"pid"`
	TID      int            `json:"tid"`
	US       int64          `json:"ts"`
	LengthUS *int64         `json:"dur,omitempty"`
	Args     map[string]any `json:"args,omitempty"`
}

// drawing numbers its own processes and threads, since pids repeat from node to node.
type drawing struct {
	origin    time.Time
	simulated bool
	emit      func(event)
	pid, tid  int
}

func (d *drawing) begin(name string) {
	d.pid++
	if d.simulated {
		name = "SIMULATED " + name
	}
	d.emit(event{Type: "M", Name: "process_name", PID: d.pid, Args: map[string]any{"name": name}})
	d.emit(event{Type: "M", Name: "process_sort_index", PID: d.pid, Args: map[string]any{"sort_index": d.pid}})
}

// lane is a thread, with the ends of the slices that are open on it, the innermost last.
type lane struct {
	tid  int
	open []int64
}

// take is true if the slice nests in what is open. A start was rounded down, so a microsecond too long still does.
func (l *lane) take(from int64, to *int64) bool {
	for len(l.open) > 0 && l.open[len(l.open)-1] <= from {
		l.open = l.open[:len(l.open)-1]
	}
	if len(l.open) > 0 {
		outer := l.open[len(l.open)-1]
		if *to > outer+1 {
			return false
		}
		*to = min(*to, outer)
	}
	l.open = append(l.open, *to)
	return true
}

// process puts a range that overlaps another without nesting, as other threads' do, on a further lane.
func (d *drawing) process(p *process) {
	name := fmt.Sprintf("pid %d on %s", p.PID, p.Host)
	if p.rank != nil {
		name = fmt.Sprintf("rank %d (%s)", *p.rank, name)
	}
	d.begin(name)
	slices.SortStableFunc(p.slices, func(a, b slice) int {
		return cmp.Or(cmp.Compare(a.track, b.track), cmp.Compare(a.stream, b.stream), a.start.Compare(b.start), cmp.Compare(b.ns, a.ns))
	})
	lanes := map[place][]*lane{}
	for _, s := range p.slices {
		where := place{s.track, s.stream}
		from := max(s.start.Sub(d.origin).Microseconds(), 0)
		to := from + s.ns/1000
		// These follow one another, but their starts come from matching two clocks, and may be a little early.
		if (s.track == deviceStepTrack || s.track == devicePhaseTrack) && lanes[where] != nil {
			if open := lanes[where][0].open; len(open) > 0 {
				from = max(from, open[len(open)-1])
			}
			to = max(from, to)
		}
		at := slices.IndexFunc(lanes[where], func(l *lane) bool { return l.take(from, &to) })
		if at < 0 {
			d.tid++
			at, lanes[where] = len(lanes[where]), append(lanes[where], &lane{d.tid, []int64{to}})
			d.emit(event{Type: "M", Name: "thread_name", PID: d.pid, TID: d.tid, Args: map[string]any{"name": where.String()}})
		}
		d.emit(event{
			Type:     "X",
			Name:     s.name,
			Category: trackNames[s.track],
			PID:      d.pid,
			TID:      lanes[where][at].tid,
			US:       from,
			LengthUS: new(to - from),
			Args:     s.args,
		})
	}
	for _, r := range p.readings {
		name, factor := units.TimeIn(r.column, "ms", time.Millisecond)
		d.counter(name, r.at, float64(r.value)*factor)
	}
}

func (d *drawing) counter(name string, at time.Time, value float64) {
	us := max(at.Sub(d.origin).Microseconds(), 0)
	d.emit(event{Type: "C", Name: name, PID: d.pid, US: us, Args: map[string]any{"value": value}})
}

// cards draws each sample from the start of the time that it covers.
func (d *drawing) cards(samples []trace.GPU) {
	slices.SortStableFunc(samples, func(a, b trace.GPU) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.UUID, b.UUID), a.Time.Compare(b.Time))
	})
	for i, s := range samples {
		if i == 0 || s.UUID != samples[i-1].UUID || s.Host != samples[i-1].Host {
			d.begin(s.UUID + " on " + s.Host)
		}
		counter := func(name string, value *float64) {
			if stats.Finite(value) != nil {
				d.counter(name, s.Time.Add(-time.Duration(s.IntervalNS)), *value)
			}
		}
		counter("busy %", s.BusyPct)
		counter("SM active %", s.SMActivePct)
		counter("tensor active %", s.TensorActivePct)
		counter("power W", s.PowerW)
		counter("SM clock MHz", s.SMClockMHz)
		counter("temperature C", s.TemperatureC)
		if s.MemoryUsedBytes != nil {
			counter("memory GiB", new(float64(*s.MemoryUsedBytes)/(1<<30)))
		}
	}
}
