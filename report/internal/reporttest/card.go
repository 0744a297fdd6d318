package reporttest

import (
	"cmp"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// CardJob is a loop whose host runs ahead of its card, recorded on both clocks.
// Unless Edit says otherwise, a step takes the host 2 ms and the card 91 ms: 1 in data, 30 in forward, 60 in backward.
type CardJob struct {
	Rank int32
	// Steps is 101 by default. The last is not timed on the card, as when a job ends.
	Steps int64
	// WaitsEvery is how often a step ends by waiting for the card, or 0 for never.
	WaitsEvery int64
	// SampledEvery is how often a step has phases on the GPU's clock: 1 by default, or Never, as in JAX.
	SampledEvery int64
	// An evaluation batch, which has no backward, follows every EvalEvery steps.
	EvalEvery int64
	// Clocks is what was recorded.
	Clocks Clocks
	Edit   func(step int64, w *Work)
}

// Never is for CardJob.SampledEvery.
const Never = -1

// Clocks says how a CardJob was recorded.
type Clocks int

// With eBPF, the host's waits for the card are seen. With only the hook and no GPU's clock, they are not.
const (
	BothClocks Clocks = iota
	HostWithEBPF
	HostWithHook
)

// Work is what each phase of a step takes.
type Work struct{ Data, Forward, Backward, Comm, Checkpoint Cost }

// Cost is time on the host, and the time on the card of what the host queues meanwhile.
type Cost struct{ HostNS, CardNS int64 }

// Rows has its steps, and the spans of their phases. A range called "model" covers each forward.
func (j CardJob) Rows() trace.Rows {
	p := player{CardJob: j, id: Process("node1", j.Rank)}
	steps := cmp.Or(j.Steps, 101)
	for step := range steps {
		w := Work{Data: Cost{Ms, Ms}, Forward: Cost{Ms / 2, 30 * Ms}, Backward: Cost{Ms / 2, 60 * Ms}}
		if j.Edit != nil {
			j.Edit(step, &w)
		}
		p.play(trace.Train, step, w, step < steps-1)
		if j.EvalEvery > 0 && (step+1)%j.EvalEvery == 0 {
			p.play(trace.Eval, step/j.EvalEvery, Work{Data: w.Data, Forward: w.Forward}, true)
		}
	}
	return p.rows
}

// Record writes the job as a run in dir, and gives dir.
func (j CardJob) Record(t Failer, dir string) string {
	m := Manifest("node1")
	m.RunID = dir
	return Record(t, dir, m, j.Rows())
}

// player follows a CardJob's time on the host, and when its card will have finished what is queued.
type player struct {
	CardJob
	id             trace.Process
	hostNS, cardNS int64
	rows           trace.Rows
}

func (p *player) play(kind string, number int64, w Work, isTimed bool) {
	row := trace.Step{Process: p.id, Kind: kind, Step: number, Start: At(p.hostNS), OtherNS: new(int64)}
	isTimed = isTimed && p.Clocks == BothClocks
	isSampled := isTimed && p.SampledEvery != Never && number%cmp.Or(p.SampledEvery, 1) == 0
	hostStart, cardStart := p.hostNS, p.cardNS
	for _, phase := range []struct {
		name string
		Cost
		onHost, onCard **int64
	}{
		{"data", w.Data, &row.DataNS, &row.DeviceDataNS},
		{"forward", w.Forward, &row.ForwardNS, &row.DeviceForwardNS},
		{"backward", w.Backward, &row.BackwardNS, &row.DeviceBackwardNS},
		{"comm", w.Comm, &row.CommNS, &row.DeviceCommNS},
		{"checkpoint", w.Checkpoint, &row.CheckpointNS, &row.DeviceCheckpointNS},
	} {
		if phase.Cost == (Cost{}) {
			continue
		}
		onCard := p.playPhase(&row, phase.name, phase.Cost, isSampled)
		if phase.HostNS > 0 {
			*phase.onHost = &phase.HostNS
		}
		if isSampled {
			*phase.onCard, row.DeviceOtherNS = &onCard, new(int64)
		}
	}
	p.endOnHost(&row)
	row.DurationNS = p.hostNS - hostStart
	if isTimed {
		row.DeviceDurationNS, row.GPULagNS = new(p.cardNS-cardStart), new(p.cardNS-p.hostNS)
	}
	p.rows.Steps = append(p.rows.Steps, row)
}

// playPhase gives the phase's time on the GPU's clock.
func (p *player) playPhase(row *trace.Step, name string, cost Cost, isSampled bool) (ns int64) {
	onHost := trace.Span{
		Process: p.id, Kind: trace.PhaseSpan, Name: name, Step: new(row.Step), Start: At(p.hostNS), DurationNS: cost.HostNS,
	}
	ns = max(cost.CardNS, p.hostNS+cost.HostNS-p.cardNS)
	onCard, named := onHost, onHost
	onCard.Kind, onCard.Name, onCard.Start, onCard.DurationNS = trace.DevicePhaseSpan, trace.DevicePrefix+name, At(p.cardNS), ns
	named.Kind, named.Name = trace.RangeSpan, "model"
	p.rows.Spans = append(p.rows.Spans, onHost)
	if isSampled {
		p.rows.Spans = append(p.rows.Spans, onCard)
		named.DeviceDurationNS, named.GPULagNS = &ns, new(p.cardNS-p.hostNS)
	}
	if name == "forward" {
		p.rows.Spans = append(p.rows.Spans, named)
	}
	p.hostNS, p.cardNS = p.hostNS+cost.HostNS, p.cardNS+ns
	return ns
}

func (p *player) endOnHost(row *trace.Step) {
	waits, waitNS := p.WaitsEvery > 0 && (row.Step+1)%p.WaitsEvery == 0, int64(0)
	if waits {
		waitNS, p.hostNS = p.cardNS-p.hostNS, p.cardNS
	}
	if p.Clocks == HostWithHook {
		row.OtherNS = &waitNS
	} else {
		row.GPUWaitNS, row.Synchronized = &waitNS, &waits
	}
}

// SlowerBackward is an Edit that adds time on the card to every step.
func SlowerBackward(ns int64) func(int64, *Work) {
	return func(_ int64, w *Work) { w.Backward.CardNS += ns }
}

// WithEveryReading sets each of trace.Readings in every step, so that a test covers those that are added later.
func WithEveryReading(rows trace.Rows, value int64) trace.Rows {
	for i := range rows.Steps {
		for _, reading := range rows.Steps[i].EachReading() {
			*reading = &value
		}
	}
	return rows
}
