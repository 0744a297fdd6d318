package sections

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	kernelWidth, operatorWidth = 42, 28
	// A part under leastShown of the span is left to the JSON.
	leastShown = 0.005
)

var idleLabels = map[string]string{
	trace.IdleForData:         "waiting for data",
	trace.IdleForCheckpoint:   "saving a checkpoint",
	trace.IdleForSynchronize:  "after a synchronize",
	trace.IdleForPageableCopy: "after a pageable copy",
	trace.IdleForHost:         "host not launching",
	trace.IdleWhileQueued:     "between queued kernels",
}

// deviceWriter writes totals as they are for one step.
type deviceWriter struct {
	*section
	*model.Device
}

func (w deviceWriter) time(ns int64) string { return duration(stats.Round(w.PerStep(ns))) }

func (w deviceWriter) share(ns int64) string { return fmt.Sprintf("%.1f%%", 100*w.Share(ns)) }

// parts lists a map's larger times, the longest first.
func (w deviceWriter) parts(all map[string]int64, format func(int64) string) (parts []string) {
	for _, name := range longestFirst(all) {
		if w.Share(all[name]) >= leastShown {
			parts = append(parts, name+" "+format(all[name]))
		}
	}
	return parts
}

func longestFirst(all map[string]int64) []string {
	return slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Or(cmp.Compare(all[b], all[a]), cmp.Compare(a, b)) })
}

// deviceSection says what the cards did in the captured steps.
func deviceSection(l *section, r *model.Report) {
	if r.Device == nil {
		return
	}
	w := deviceWriter{l, r.Device}
	where := ptr.Deref(w.Card, "the GPU")
	if len(w.Ranks) > 1 {
		where += fmt.Sprintf(", as a mean of %d ranks", len(w.Ranks))
	}
	l.Sayf("Time on %s, from %s.", where, units.Counted(w.Steps, "captured step"))
	w.partition()
	w.kernels()
	w.collectives()
	w.lastRank()
}

func (w deviceWriter) partition() {
	table := w.Table("lrrl", "", "a step", "share", "")
	add := func(label string, ns int64, note string) { table.Add(label, w.time(ns), w.share(ns), note) }
	table.Add("GPU time", w.time(w.SpanNS), "", "")
	add(indent+"compute", w.ComputeNS, "")
	if w.CommNS > 0 {
		add(indent+"exposed communication", w.ExposedCommNS, "of "+w.time(w.CommNS)+" in NCCL")
	}
	add(indent+"exposed copies", w.ExposedCopyNS, "")
	add(indent+"idle", w.IdleNS, "")
	for _, cause := range longestFirst(w.IdleCauses) {
		phases := map[string]int64{}
		for _, idle := range w.Idle {
			if idle.Cause == cause && idle.Phase != cause {
				phases[idle.Phase] = idle.TotalNS
			}
		}
		if w.Share(w.IdleCauses[cause]) >= leastShown {
			note := strings.Join(w.parts(phases, w.time), ", ")
			add(indent+indent+cmp.Or(idleLabels[cause], cause), w.IdleCauses[cause], note)
		}
	}
	w.sayList("Kernel time by the phase that launched it: %s.", w.parts(w.PhasesNS, w.time), ", ")
}

func (w deviceWriter) kernels() {
	if len(w.Kernels) == 0 {
		return
	}
	table := w.Table("lrrrl", "Top kernels", "calls", "a step", "share", "launched by")
	for _, k := range w.Kernels[:min(len(w.Kernels), w.limit(6, 25))] {
		table.Add(indent+units.ShortKernel(k.Name, w.limit(kernelWidth, 2*kernelWidth)), units.Rate(w.PerStep(k.Count)),
			w.time(k.TotalNS), w.share(k.TotalNS), w.fit(ptr.Deref(k.Operator, dash), operatorWidth))
	}
	classes := w.parts(w.ClassesNS, func(ns int64) string { return wholePercent(100 * w.Share(ns)) })
	if classes != nil {
		// The phase has the name "other" already.
		w.Sayf("Kernels by class: %s.", strings.Replace(strings.Join(classes, ", "), "other ", "unclassified ", 1))
	}
	if w.NoTensorCoresPct != nil {
		w.Sayf("By the kernels' names, %s of the matrix work uses no tensor cores.", wholePercent(*w.NoTensorCoresPct))
	}
}

func (w deviceWriter) collectives() {
	if len(w.Collectives) == 0 {
		return
	}
	table := w.Table("lrrrrr", "Collectives", "calls", "mean size", "a step", "waiting", "bus bandwidth")
	table.Obvious = dash
	add := func(label string, t model.Traffic) {
		table.Add(label, units.Rate(w.PerStep(t.Count)), units.Or(t.Bytes, func(n int64) string { return size(n / max(t.Count, 1)) }),
			w.time(t.TotalNS), units.Or(t.WaitNS, w.time), units.Or(t.BusBytesPerS, func(n int64) string { return size(n) + "/s" }))
	}
	for _, c := range w.Collectives[:min(len(w.Collectives), w.limit(4, unlimited))] {
		add(indent+c.Op, c.Traffic)
		if len(c.Sizes) == 1 {
			continue
		}
		for _, one := range c.Sizes[:min(len(c.Sizes), w.limit(0, 8))] {
			add(indent+indent+"of one size", one.Traffic)
		}
	}
}

func (w deviceWriter) lastRank() {
	last := w.LastRank
	if last == nil {
		return
	}
	line := fmt.Sprintf("The other ranks wait %s a step for rank %d.", duration(last.WaitNS), last.Rank)
	switch {
	case last.ExtraIdleNS > max(last.ExtraComputeNS, 0) && last.IdlePhase != nil:
		line += fmt.Sprintf(" Its card is idle for %s longer, most of that in %s.", duration(last.ExtraIdleNS), *last.IdlePhase)
	case last.Kernel != nil:
		line += fmt.Sprintf(" On that card %s takes %s, against %s on the others.",
			units.ShortKernel(*last.Kernel, kernelWidth), duration(*last.KernelNS), duration(*last.OthersKernelNS))
	}
	w.say(line)
}

// operatorsSection is for a job with no card, where an operator's time on the host is its cost.
func operatorsSection(l *section, r *model.Report) {
	if r.Device != nil || len(r.Operators) == 0 {
		return
	}
	steps := max(lo.SumBy(r.Captures, func(c model.Capture) float64 { return float64(c.Steps) }), 1)
	table := l.Table("lrrr", "Top operators", "calls", "a step", "share")
	for _, op := range r.Operators[:min(len(r.Operators), l.limit(8, 25))] {
		table.Add(indent+l.fit(op.Name, 60), units.Rate(float64(op.Count)/steps),
			duration(stats.Round(float64(op.SelfNS)/steps)), fmt.Sprintf("%.1f%%", op.SharePct))
	}
	l.Sayf("These are times on the host in captured steps, less the operators that each one calls.")
}
