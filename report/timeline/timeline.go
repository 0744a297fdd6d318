// Package timeline writes chosen steps of a run in Chrome's trace format, which Perfetto opens.
package timeline

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	defaultSteps = ":200"
	// maxSlices keeps the file to a few hundred megabytes, which a browser can open.
	maxSlices     = 2_000_000
	maxKernelName = 80
)

// Options says what to export.
type Options struct {
	// Dirs are the parts of one run.
	Dirs []string
	// Steps is "A:B" for steps A to B-1, where either may be left out; or one number; or empty for the first 200.
	Steps string
	// Warn, if set, gets a line for each thing that the timeline lacks.
	Warn func(string)
}

// process is a rank, with what it did from its first chosen step to the end of its last.
type process struct {
	trace.ProcessID
	rank             *int32
	onHost, onDevice interval
	slices           []slice
	readings         []reading
}

// interval's zero value is empty.
type interval struct{ from, to time.Time }

func (i *interval) widen(start time.Time, ns int64) {
	if i.from.IsZero() || start.Before(i.from) {
		i.from = start
	}
	i.to = stats.Later(i.to, start.Add(time.Duration(ns)))
}

func (i *interval) holds(t time.Time) bool { return !t.Before(i.from) && t.Before(i.to) }

type collector struct {
	first, end int64
	// kind is that of the rows which are numbered: eval in a run that never trains.
	kind string
	last int64
	// all spans every process, on both clocks.
	all       interval
	processes map[trace.ProcessID]*process
	samples   []trace.GPU
	slices    int
	// missedCapture is a captured step that was not chosen.
	missedCapture *int64
	hasKernels    bool
}

// Write writes nothing if it fails to read the run.
func Write(w io.Writer, opts Options) (err error) {
	c := collector{processes: map[trace.ProcessID]*process{}, last: -1}
	if c.first, c.end, err = summary.ParseSteps(cmp.Or(opts.Steps, defaultSteps)); err != nil {
		return err
	}
	for _, c.kind = range []string{trace.Train, trace.Eval} {
		if _, _, err = summary.Scan(opts.Dirs, c.choose); err != nil || c.last >= 0 {
			break
		}
	}
	switch {
	case err != nil:
		return err
	case c.last < 0:
		return errors.New("the run has no steps; `gpuprof report` says why")
	case len(c.processes) == 0:
		return fmt.Errorf("the run has steps 0 to %d; choose some of those with --steps", c.last)
	}
	manifests, lacks, err := summary.Scan(opts.Dirs, c.collect)
	if err != nil {
		return err
	} else if c.slices > maxSlices {
		return fmt.Errorf("those steps have %d slices, and a browser opens about %d; choose fewer with --steps", c.slices, maxSlices)
	}
	if opts.Steps == "" && c.last >= c.end {
		lacks = append(lacks, fmt.Errorf("exported the first %d of %d steps; choose others with --steps A:B", c.end, c.last+1))
	}
	if step := c.missedCapture; step != nil && !c.hasKernels {
		lacks = append(lacks, fmt.Errorf("those steps have no kernels; choose the captured ones, as with --steps %d:%d", *step, *step+3))
	}
	for _, lack := range lacks {
		if opts.Warn != nil {
			opts.Warn(lack.Error())
		}
	}
	return c.write(w, manifests[0].Simulated)
}

func (c *collector) choose(rows trace.Rows) {
	for i := range rows.Steps {
		row := &rows.Steps[i]
		if row.Kind != c.kind {
			continue
		}
		c.last = max(c.last, row.Step)
		if row.Step < c.first || row.Step >= c.end {
			continue
		}
		id := row.ID()
		p := cmp.Or(c.processes[id], &process{ProcessID: id})
		c.processes[id], p.rank = p, row.Rank
		p.onHost.widen(row.Start, row.DurationNS)
		c.all.widen(row.Start, row.DurationNS)
		if start, isTimed := row.DeviceStart(); isTimed {
			p.onDevice.widen(start, row.TimeNS())
			c.all.widen(start, row.TimeNS())
		}
	}
}

// chosen gives the process, if what it began then on the host is in the timeline.
func (c *collector) chosen(who trace.Process, start time.Time) *process {
	p := c.processes[who.ID()]
	// Starts are cut to microseconds, so the next step's may lie just before this one's end.
	if p == nil || start.Before(p.onHost.from) || !start.Add(time.Microsecond).Before(p.onHost.to) {
		return nil
	}
	return p
}

func (c *collector) collectStep(row *trace.Step) {
	p := c.chosen(row.Process, row.Start)
	if p == nil {
		return
	}
	argsOf := func(prefix string, phases []trace.Phase) map[string]any {
		args := map[string]any{"step": row.Step}
		for _, phase := range phases {
			if phase.NS != nil {
				args[prefix+phase.Name+"_ms"] = float64(*phase.NS) / 1e6
			}
		}
		return args
	}
	name := fmt.Sprint(map[string]string{trace.Train: "step", trace.Eval: "eval"}[row.Kind], " ", row.Step)
	c.keep(p, slice{track: stepTrack, name: name, start: row.Start, ns: row.DurationNS, args: argsOf("", row.Phases())})
	if start, isTimed := row.DeviceStart(); isTimed {
		args := argsOf(trace.DevicePrefix, row.DevicePhases())
		c.keep(p, slice{track: deviceStepTrack, name: "GPU " + name, start: start, ns: row.TimeNS(), args: args})
	}
	for column, value := range row.EachReading() {
		if *value != nil && c.hasRoom() {
			p.readings = append(p.readings, reading{column, row.Start.Add(time.Duration(row.DurationNS)), **value})
		}
	}
}

func (c *collector) collectSpan(row *trace.Span) {
	s := slice{name: row.Name, start: row.Start, ns: row.DurationNS}
	if row.Kind == trace.DevicePhaseSpan {
		// Its ends may lie just outside its step's, so its middle decides.
		middle := row.Start.Add(time.Duration(row.DurationNS / 2))
		if p := c.processes[row.ID()]; p != nil && p.onDevice.holds(middle) {
			s.track = devicePhaseTrack
			c.keep(p, s)
		}
		return
	}
	p, isDrawn := c.chosen(row.Process, row.Start), false
	if s.track, isDrawn = spanTracks[row.Kind]; p == nil || !isDrawn {
		return
	}
	c.keep(p, s)
	if row.DeviceDurationNS != nil && row.GPULagNS != nil {
		s.track, s.start, s.ns = deviceRangeTrack, row.Start.Add(time.Duration(*row.GPULagNS)), *row.DeviceDurationNS
		c.keep(p, s)
	}
}

func (c *collector) collect(rows trace.Rows) {
	for i := range rows.Steps {
		c.collectStep(&rows.Steps[i])
	}
	for i := range rows.Spans {
		c.collectSpan(&rows.Spans[i])
	}
	for i := range rows.Kernels {
		c.collectKernel(&rows.Kernels[i])
	}
	for _, row := range rows.GPU {
		if row.Time.After(c.all.from) && row.Time.Add(-time.Duration(row.IntervalNS)).Before(c.all.to) {
			c.samples = append(c.samples, row)
		}
	}
}

// hasRoom counts one more thing to draw.
func (c *collector) hasRoom() bool {
	c.slices++
	return c.slices <= maxSlices
}

func (c *collector) keep(p *process, s slice) {
	if c.hasRoom() {
		p.slices = append(p.slices, s)
	}
}

// collectKernel goes by the step that launched it, since the card may run it long after that has ended.
func (c *collector) collectKernel(row *trace.Kernel) {
	p := c.processes[row.ID()]
	if p == nil || row.Step == nil || *row.Step < c.first || *row.Step >= c.end {
		c.missedCapture = cmp.Or(c.missedCapture, row.Step)
		return
	}
	c.hasKernels = true
	args := map[string]any{"step": *row.Step, "phase": row.Phase, "operator": row.Operator}
	name := row.Name
	if row.Kind == trace.ComputeKernel {
		name, args["kernel"] = units.ShortKernel(name, maxKernelName), name
	}
	if row.Bytes != nil {
		args["bytes"] = *row.Bytes
	}
	c.keep(p, slice{track: kernelTrack, stream: row.Stream, name: name, start: row.Start, ns: row.DurationNS, args: args})
}

func (c *collector) write(w io.Writer, simulated bool) error {
	out := bufio.NewWriter(w)
	const head = `{"displayTimeUnit":"ms","otherData":{"simulated":%t,"origin":%q},"traceEvents":[`
	_, _ = fmt.Fprintf(out, head, simulated, c.all.from.UTC().Format(time.RFC3339Nano))
	separator := "\n"
	d := drawing{origin: c.all.from, simulated: simulated, emit: func(e event) {
		data, _ := json.Marshal(e) // Its numbers are finite.
		_, _ = out.WriteString(separator + string(data))
		separator = ",\n"
	}}
	for _, p := range slices.SortedFunc(maps.Values(c.processes), byRank) {
		d.process(p)
	}
	d.cards(c.samples)
	_, _ = out.WriteString("\n]}\n")
	return out.Flush()
}

func byRank(a, b *process) int {
	const last = math.MaxInt32
	return cmp.Or(cmp.Compare(ptr.Deref(a.rank, last), ptr.Deref(b.rank, last)), a.onHost.from.Compare(b.onHost.from),
		a.Compare(b.ProcessID))
}
