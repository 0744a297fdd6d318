// Package devicetime works out, from one process's trace, its steps and what its card did in them.
// Imported traces and captures both come through it. docs/gpu.md gives the rules in words.
package devicetime

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	batchRows    = 4096
	maxOperators = 200
)

// Analysis is a trace with its steps found, and its card's time accounted for.
type Analysis struct {
	Coverage
	// PID is the traced process. Its training steps lie Within that time.
	PID    int32
	Within kineto.Interval

	*host
	records []stepRecord
	// phases are of the steps whose GPU time is kept.
	phases timeline
	idle   []trace.Idle
}

// Analyse takes the trace over.
func Analyse(t *kineto.Trace) *Analysis {
	a := &Analysis{host: readHost(t)}
	a.PID, a.Truncated, a.Malformed = a.main.PID, t.Truncated, t.Malformed
	a.phases = a.timeline()
	if a.phases.steps() == 0 {
		a.Unmarked = true
		a.declared = []kineto.Interval{a.extent()}
		a.phases = a.timeline()
	}
	a.Steps, a.Within = a.phases.steps(), a.phases.whole()
	a.keepWholeSteps()
	a.keepOwnActivities()
	a.idle = explainIdle(t, a.phases, a.waits)
	return a
}

// keepWholeSteps narrows the phases to steps of which the trace has all that the card did.
func (a *Analysis) keepWholeSteps() {
	a.auditSteps()
	first, end := longestWhole(a.records)
	for _, record := range a.records {
		a.Loss = max(a.Loss, record.loss())
	}
	a.StrayLaunches = lo.SumBy(a.records[first:end], func(r stepRecord) int64 { return r.noKernel })
	if a.trace.LacksCUDA() {
		a.Loss, first, end = LostAll, 0, 0
	}
	if a.LostSteps = a.Steps - (end - first); a.LostSteps > 0 {
		a.phases = a.phases.ofSteps(first, end)
	}
}

// keepOwnActivities leaves those that the steps launched on the busiest card, in time order.
func (a *Analysis) keepOwnActivities() {
	activities, busyNS := &a.trace.Activities, map[int16]int64{}
	within, anyUnlaunched := a.phases.whole(), false
	activities.Keep(func(activity *kineto.Activity) bool {
		anyUnlaunched = anyUnlaunched || !activity.Launched
		inSteps := activity.Launched && within.Start <= activity.Launch.Start && activity.Launch.Start < within.End
		if inSteps {
			busyNS[activity.Device] += activity.Duration()
		}
		return inSteps
	})
	if len(busyNS) == 0 {
		a.NoLaunches = anyUnlaunched && a.Loss == NoLoss
		return
	}
	busiest := slices.MaxFunc(slices.Sorted(maps.Keys(busyNS)), func(a, b int16) int { return cmp.Compare(busyNS[a], busyNS[b]) })
	before := activities.Len()
	activities.Keep(func(activity *kineto.Activity) bool { return activity.Device == busiest })
	activities.Sort(func(a, b *kineto.Activity) bool { return a.Start < b.Start })
	a.Card, a.OtherCards = a.trace.Cards[busiest], int64(before-activities.Len())
}

// Place says where a trace's rows go in a run.
type Place struct {
	Process trace.Process
	Capture int32
	// Epoch is the wall time of the trace's zero, and FirstStep the number of its first step.
	Epoch     time.Time
	FirstStep int64
}

func (p Place) step(inTrace int64) *int64 {
	if inTrace == noStep {
		return nil
	}
	return new(p.FirstStep + inTrace)
}

// HostRows gives the steps, spans and calls that the probes would have seen.
func (a *Analysis) HostRows(place Place) trace.Rows {
	rows := a.build(place.Process, place.Epoch, true)
	a.dropRowsThatLackCalls(&rows)
	profiled := new(trace.Imported)
	for i := range rows.Steps {
		rows.Steps[i].Step += place.FirstStep
		rows.Steps[i].Profiled, rows.Steps[i].WorldSize = profiled, a.trace.WorldSize
	}
	for i, span := range rows.Spans {
		rows.Spans[i].Step = place.step(ptr.Deref(span.Step, noStep))
	}
	for i, call := range rows.Calls {
		rows.Calls[i].Step = place.step(ptr.Deref(call.Step, noStep))
	}
	return rows
}

// dropRowsThatLackCalls drops the steps whose calls and waits would seem fewer than they were.
// If that is all of them, it drops the calls instead.
func (a *Analysis) dropRowsThatLackCalls(rows *trace.Rows) {
	if lo.EveryBy(a.records, stepRecord.lacksCalls) {
		rows.Calls = nil
		return
	}
	lacks := func(kind *string, step *int64) bool {
		isTraining := kind != nil && *kind == trace.Train && step != nil
		return isTraining && *step < int64(len(a.records)) && a.records[*step].lacksCalls()
	}
	rows.Steps = slices.DeleteFunc(rows.Steps, func(r trace.Step) bool { return lacks(&r.Kind, &r.Step) })
	rows.Spans = slices.DeleteFunc(rows.Spans, func(r trace.Span) bool { return lacks(r.StepKind, r.Step) })
	rows.Calls = slices.DeleteFunc(rows.Calls, func(r trace.Call) bool { return lacks(r.StepKind, r.Step) })
}

// Batches is how many CaptureRows has.
func (a *Analysis) Batches() int { return 1 + (a.trace.Activities.Len()+batchRows-1)/batchRows }

// CaptureRows gives one batch of the kernels, idle and operators tables.
func (a *Analysis) CaptureRows(place Place, batch int) (rows trace.Rows) {
	if batch > 0 {
		rows.Kernels = a.kernelRows(place, (batch-1)*batchRows, min(batch*batchRows, a.trace.Activities.Len()))
		return rows
	}
	for _, idle := range a.idle {
		idle.Process, idle.Capture, idle.Step = place.Process, place.Capture, place.step(*idle.Step)
		rows.Idle = append(rows.Idle, idle)
	}
	rows.Operators = a.sumOperators(a.Within, place)
	return rows
}

var kindNames = [...]string{kineto.Kernel: trace.ComputeKernel, kineto.Copy: trace.MemoryCopy, kineto.Memset: trace.MemorySet}

func (a *Analysis) kernelRows(place Place, from, to int) []trace.Kernel {
	t, rows := a.trace, make([]trace.Kernel, 0, to-from)
	for i := from; i < to; i++ {
		activity := t.Activities.At(i)
		launchedIn := a.phases[a.phases.find(activity.Launch.Start)]
		row := trace.Kernel{
			Process:    place.Process,
			Capture:    place.Capture,
			Start:      place.Epoch.Add(time.Duration(activity.Start)).Truncate(time.Microsecond).UTC(),
			DurationNS: activity.Duration(),
			ExposedNS:  activity.ExposedNS,
			Name:       t.Names[activity.Name],
			Kind:       kindNames[activity.Kind],
			Stream:     activity.Stream,
			Step:       place.step(launchedIn.step),
			Phase:      launchedIn.phase,
		}
		if activity.Operator != 0 {
			row.Operator = &t.Names[activity.Operator]
		}
		if activity.Kind == kineto.Kernel {
			class := a.meanings[activity.Name].class()
			row.Class, row.TensorCores = &class.name, class.tensorCores
			if class.name == trace.CommunicationClass {
				describeCollective(&row, &t.Collectives[activity.Collective])
			}
		} else if activity.Bytes > 0 {
			row.Bytes = &activity.Bytes
		}
		rows = append(rows, row)
	}
	return rows
}
