package explore

import (
	"cmp"
	"context"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Range has every step from first to last, in at most so many points.
// They keep to one clock, so on the GPU's they leave out the steps that it did not time.
func Range(ctx context.Context, r *model.Report, first, last int64, maxPoints int) *Data {
	d := newData(r)
	var buckets stats.Buckets[bucket, *bucket]
	d.note(r.Scan(ctx, first, last, func(rows trace.Rows) {
		for i := range rows.Steps {
			row := &rows.Steps[i]
			if row.Kind != trace.Train || row.Step < first || row.Step > last {
				continue
			}
			d.seen = cmp.Or(d.seen, &[2]int64{row.Step, row.Step})
			d.seen[0], d.seen[1] = min(d.seen[0], row.Step), max(d.seen[1], row.Step)
			at := model.StepOf{Step: row.Step, Host: row.Host, PID: row.PID}
			if !d.IsOnDevice {
				buckets.At(row.Step-first, maxPoints).add(at, row.DurationNS, row.Phases(), true)
			} else if row.DeviceDurationNS != nil {
				buckets.At(row.Step-first, maxPoints).add(at, row.TimeNS(), row.DevicePhases(), row.DeviceOtherNS != nil)
			}
		}
	}, "steps"))
	d.Origin, d.Width = first, 1<<buckets.Shift
	buckets.Each(func(_, _ int64, b *bucket) {
		if b.steps > 0 {
			d.addPoint(b.period())
		}
	})
	return d
}

// bucket sums some steps. phasesNS is of the sampled ones.
type bucket struct {
	steps, sampled int64
	ns             float64
	phasesNS       []float64
	extremes       stats.Extremes
}

func (b *bucket) Merge(other *bucket) {
	b.steps, b.sampled, b.ns = b.steps+other.steps, b.sampled+other.sampled, b.ns+other.ns
	b.extremes.Merge(&other.extremes)
	for i, ns := range other.phasesNS {
		b.addPhase(i, ns)
	}
}

func (b *bucket) add(at model.StepOf, ns int64, phases []trace.Phase, isSampled bool) {
	b.steps, b.ns = b.steps+1, b.ns+float64(ns)
	if isSampled {
		b.sampled++
	}
	leadNS := ns
	for i, phase := range phases {
		phaseNS := ptr.Deref(phase.NS, 0)
		b.addPhase(i, float64(phaseNS))
		// In these a rank may be waiting for the others.
		if phase.Name == "backward" || phase.Name == "comm" || phase.Name == "gpu_wait" {
			leadNS -= phaseNS
		}
	}
	b.extremes.Add(stats.Extreme{StepOf: at, NS: ns, LeadNS: leadNS})
}

func (b *bucket) addPhase(phase int, ns float64) {
	if b.phasesNS == nil {
		b.phasesNS = make([]float64, len(model.PhaseNames))
	}
	b.phasesNS[phase] += ns
}

func (b *bucket) period() model.Period {
	p := model.Period{Extremes: b.extremes.Describe(), Steps: b.steps, Sampled: b.sampled, MeanNS: b.ns / float64(b.steps)}
	for _, ns := range b.phasesNS {
		p.SampledNS = append(p.SampledNS, ns/float64(max(b.sampled, 1)))
	}
	return p
}
