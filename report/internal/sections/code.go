package sections

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A screen shows lines from leastSharePct, and sums from leastMention.
	leastSharePct = 5
	leastMention  = int64(time.Second)
)

var activities = map[string]string{
	model.Collecting: "collecting garbage", model.Compiling: "compiling", model.Importing: "importing",
	model.AwaitingGPU: "waiting for the GPU",
}

// codeSection shows steady steps or, in a run that has none, whatever there is.
func codeSection(l *section, r *model.Report) {
	if len(r.Hotspots) == 0 {
		return
	}
	first := r.Hotspots[0]
	shown := slices.DeleteFunc(slices.Clone(r.Hotspots), func(h model.Hotspot) bool {
		isAlike := h.StepNS != nil || first.StepNS == nil && h.Phase == first.Phase
		isSmall := h.SharePct < float64(l.limit(leastSharePct, 1))
		return awaitsGPU(h) || isSmall || !isAlike && (l.medium == Screen || h.SharePct < leastSharePct)
	})
	most := l.limit(4, 30)
	// The card hides all that the host does, so no line is worth a screen's room.
	if r.Steps.IsOnDevice() && (r.Bottleneck.ID == model.GPUBound || r.Steps.LagNS() > 2*float64(r.Steps.Duration.MeanNS)) {
		most = l.limit(0, most)
	}
	if shown = shown[:min(len(shown), most)]; len(shown) > 0 {
		table := l.Table("lllrrr", "Python, by line", "in", "beneath it", "running", "a step", "share")
		table.MinRows, table.Obvious = 2, dash
		for _, h := range shown {
			phase := lo.Ternary(h.Role == trace.WorkerThread, "workers", h.Phase)
			if h.Helper && h.Caller != nil {
				h.Frame, h.Call = *h.Caller, new(h.Frame)
			}
			table.Add(indent+l.fit(units.LineName(h.Frame), 38), phase, l.fit(beneath(h.Place), 22),
				units.Or(h.RunningPct, wholePercent), units.Or(h.StepNS, duration), wholePercent(h.SharePct))
		}
	}
	l.waitingLine(r.Hotspots)
	l.sayList("From samples: %s.", interpreter(r), "; ")
}

func awaitsGPU(h model.Hotspot) bool {
	return h.Phase == "gpu_wait" || h.Activity != nil && *h.Activity == model.AwaitingGPU
}

// waitingLine keeps to the stage of the run that the table shows.
func (l *section) waitingLine(hotspots []model.Hotspot) {
	switch waits, _ := lo.Find(hotspots, awaitsGPU); {
	case waits.SharePct < leastSharePct:
	case waits.StepNS != nil:
		l.Sayf("The host waits for the GPU in %v, for %s a step.", waits.Frame, duration(*waits.StepNS))
	case waits.Phase == hotspots[0].Phase:
		l.Sayf("The host waits for the GPU in %v, for %s of the time.", waits.Frame, wholePercent(waits.SharePct))
	}
}

func beneath(p model.Place) string {
	switch {
	case p.Activity != nil:
		return activities[*p.Activity]
	case p.Call == nil:
		return dash
	case p.Innermost != nil && *p.Innermost != *p.Call:
		return p.Call.Function + " > " + p.Innermost.Function
	}
	return p.Call.Function
}

// interpreter says what imports, the compiler and the collector took, and what else start-up went on.
func interpreter(r *model.Report) (parts []string) {
	p := r.Python
	if p.ImportNS >= leastMention {
		parts = append(parts, "imports "+duration(p.ImportNS))
	}
	if p.CompileNS >= leastMention {
		parts = append(parts, "compiling "+duration(p.CompileNS))
		if p.RecompileNS > 0 {
			parts[len(parts)-1] += " (" + duration(p.RecompileNS) + " after warm-up)"
		}
	}
	if p.GCStepNS != nil && *p.GCStepNS*100 >= r.Steps.HostDuration.MeanNS {
		parts = append(parts, "garbage collection "+duration(*p.GCStepNS)+" a step")
	}
	at := slices.IndexFunc(r.Hotspots, func(h model.Hotspot) bool {
		return h.Phase == trace.StartupPhase && h.Role == trace.MainThread && (h.Activity == nil || *h.Activity == model.Collecting)
	})
	if at >= 0 && r.Time != nil {
		if ns := int64(r.Hotspots[at].SharePct / 100 * float64(r.Time.Uses["startup"].WallNS)); ns >= leastMention {
			parts = append(parts, fmt.Sprintf("%s of start-up in %v", duration(ns), r.Hotspots[at].Frame))
		}
	}
	return parts
}

// hangSection says where each rank was when the hang was found.
func hangSection(l *section, r *model.Report) {
	if r.Hang == nil {
		return
	}
	groups := r.Hang.Stacks
	shown := min(len(groups), l.limit(4, 32))
	for _, group := range groups[:shown] {
		l.Sayf("At the hang, %s.", group.Summary())
		for _, frame := range group.Outline() {
			l.Itemf("%v", frame)
		}
	}
	l.More(len(groups) - shown)
}

// tailCause goes on from "forward grew by 3 ms".
func tailCause(p *model.Place) string {
	switch {
	case p == nil:
		return ""
	case p.Activity != nil:
		return fmt.Sprintf(", %s in %v", activities[*p.Activity], p.Frame)
	}
	return fmt.Sprint(", in ", p.Frame)
}
