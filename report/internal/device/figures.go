package device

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

// Describe fills in the captures and, if any saw a card at work, the device.
func (s *Summary) Describe(r *model.Report, manifests []trace.Manifest) {
	describeCaptures(r, manifests)
	captures := capturesOf(manifests)
	all, steps := s.members(captures)
	if len(all) == 0 {
		return
	}
	named, _ := lo.Find(captures, func(c trace.Capture) bool { return c.Card != nil })
	d := &model.Device{DeviceTime: all.time(steps), Card: named.Card, Idle: all.idle()}
	d.IdleCauses = lo.SliceToMap(model.IdleCauses, func(cause string) (string, int64) { return cause, 0 })
	for _, idle := range d.Idle {
		d.IdleCauses[idle.Cause] += idle.TotalNS
	}
	d.PhasesNS = map[string]int64{}
	for _, phase := range keysOf(all, func(m member) map[string]*tally { return m.Phases }, cmp.Compare) {
		d.PhasesNS[phase] = all.meanTally(func(m member) *tally { return m.Phases[phase] }).NS
	}
	d.TinyKernels = all.meanTally(func(m member) *tally { return &m.Tiny }).figures()
	s.describeKernels(d, all)
	d.Collectives = all.collectives()
	for _, m := range all {
		m.weight = 1
		d.Ranks = append(d.Ranks, model.DeviceRank{
			Rank: m.Rank, Host: m.Host, PID: m.PID, DeviceTime: team{m}.time(m.steps), Idle: team{m}.idle(),
		})
	}
	// Ranks that kept different steps cannot be compared, and the last may be one that kept none.
	if lo.NoneBy(captures, func(c trace.Capture) bool { return c.LostSteps > 0 }) {
		d.LastRank = s.lastRank(all, d)
	}
	r.Device = d
}

type team []member

func (t team) mean(figure func(member) int64) int64 {
	return stats.Round(lo.SumBy(t, func(m member) float64 { return m.weight * float64(figure(m)) }))
}

// meanTally counts a member that has none as zero.
func (t team) meanTally(of func(member) *tally) tally {
	var count, ns, bytes float64
	for _, m := range t {
		if own := of(m); own != nil {
			count += m.weight * float64(own.Count)
			ns += m.weight * float64(own.NS)
			bytes += m.weight * float64(own.Bytes)
		}
	}
	// What one rank of many did once still happened.
	return tally{max(stats.Round(count), int64(math.Ceil(min(count, 1)))), stats.Round(ns), stats.Round(bytes)}
}

func (t tally) figures() model.Tally { return model.Tally{Count: t.Count, TotalNS: t.NS} }

// keysOf gives every key that any member's map has.
func keysOf[K comparable, V any](t team, of func(member) map[K]V, order func(a, b K) int) []K {
	all := map[K]V{}
	for _, m := range t {
		maps.Copy(all, of(m))
	}
	return slices.SortedFunc(maps.Keys(all), order)
}

func (t team) time(steps int64) model.DeviceTime {
	time := model.DeviceTime{
		Steps:         steps,
		ComputeNS:     t.mean(func(m member) int64 { return m.ComputeNS }),
		ExposedCommNS: t.mean(func(m member) int64 { return m.ExposedCommNS }),
		ExposedCopyNS: t.mean(func(m member) int64 { return m.ExposedCopyNS }),
		// Starts are cut to microseconds, so the union may fall a little short.
		CommNS: t.mean(func(m member) int64 { return max(m.CommNS, m.ExposedCommNS) }),
	}
	time.IdleNS = lo.SumBy(t.idle(), func(i model.Idle) int64 { return i.TotalNS })
	time.SpanNS = time.ComputeNS + time.ExposedCommNS + time.ExposedCopyNS + time.IdleNS
	return time
}

// idle has the longest first.
func (t team) idle() (all []model.Idle) {
	byKey := func(a, b idleKey) int { return cmp.Or(cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Phase, b.Phase)) }
	for _, key := range keysOf(t, func(m member) map[idleKey]*idle { return m.Idle }, byKey) {
		all = append(all, model.Idle{
			Cause:   key.Cause,
			Phase:   key.Phase,
			TotalNS: t.mean(func(m member) int64 { return ptr.Deref(m.Idle[key], idle{}).NS }),
			LongNS:  t.mean(func(m member) int64 { return ptr.Deref(m.Idle[key], idle{}).LongNS }),
		})
	}
	slices.SortStableFunc(all, func(a, b model.Idle) int { return cmp.Compare(b.TotalNS, a.TotalNS) })
	return all
}

func (s *Summary) describeKernels(d *model.Device, all team) {
	d.ClassesNS = map[string]int64{}
	var toldNS, plainNS float64
	for _, name := range slices.Sorted(maps.Keys(s.Kernels)) {
		k := s.Kernels[name]
		mean := all.meanTally(func(m member) *tally { return k.ByProcess[m.ProcessID] })
		if k.Kind != trace.ComputeKernel {
			d.Copies = append(d.Copies, model.Copy{Name: name, Tally: mean.figures(), Bytes: mean.Bytes})
			continue
		}
		d.Kernels = append(d.Kernels, model.Kernel{
			Name: name, Tally: mean.figures(), Operator: k.mainOperator(), Class: k.Class, TensorCores: k.TensorCores,
		})
		d.KernelCount += mean.Count
		d.ClassesNS[k.Class] += mean.NS
		if k.TensorCores != nil {
			toldNS += float64(mean.NS)
		}
		if !ptr.Deref(k.TensorCores, true) {
			plainNS += float64(mean.NS)
		}
	}
	slices.SortStableFunc(d.Kernels, func(a, b model.Kernel) int { return cmp.Compare(b.TotalNS, a.TotalNS) })
	slices.SortStableFunc(d.Copies, func(a, b model.Copy) int { return cmp.Compare(b.TotalNS, a.TotalNS) })
	// A share of a minority would say little about the matrix work.
	if toldNS > 0 && toldNS >= float64(d.ClassesNS[trace.MatrixClass])/2 {
		d.NoTensorCoresPct = new(math.Round(1e4*plainNS/toldNS) / 100)
	}
}

func (k *kernel) mainOperator() *string {
	if len(k.ByOperator) == 0 {
		return nil
	}
	byTime := func(a, b string) int { return cmp.Compare(k.ByOperator[a].NS, k.ByOperator[b].NS) }
	return new(slices.MaxFunc(slices.Sorted(maps.Keys(k.ByOperator)), byTime))
}
