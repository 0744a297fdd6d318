package chart

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A graph has its maxBoxes widest, and none narrower than leastWidth of it.
	maxBoxes, leastWidth = 400, 0.005
	leastFlameSamples    = 3
	rowPixels            = 20
)

// flame is a flame graph, drawn from the outermost call down.
type flame struct {
	ID, Title, Note string
	IsOpen          bool
	Style           template.CSS
	Boxes           []box
}

type box struct {
	Label, Tip, Class string
	Style             template.CSS
}

// call is a line, reached by one path.
type call struct {
	frame   trace.Frame
	ns      float64
	callees []*call
}

func (c *call) add(frames trace.Frames, ns float64) {
	c.ns += ns
	for i, f := range frames {
		if frames.Call(i-1) != i && f.Library() != "" {
			continue
		}
		at := slices.IndexFunc(c.callees, func(callee *call) bool { return callee.frame == f })
		if at < 0 {
			at, c.callees = len(c.callees), append(c.callees, &call{frame: f})
		}
		c = c.callees[at]
		c.ns += ns
	}
}

// FlameGraphs has one for each phase and stage.
type FlameGraphs []flame

// Flames opens the graph of the longest phase.
func Flames(r *model.Report) (all FlameGraphs) {
	longest, longestNS := 0, 0.0
	add := func(title, phase string, isWorker bool) {
		samples := profile.Where(r.Profile, func(s *model.Sampled) bool { return s.Phase == phase && s.IsWorker == isWorker })
		root, count := &call{}, int64(0)
		for _, s := range samples {
			frames := s.Frames
			if s.InGC {
				frames = append(slices.Clip(frames), trace.Frame{Function: "(garbage collector)", File: "<python>"})
			}
			root.add(frames, s.NS)
			count += s.Count
		}
		if count < leastFlameSamples || root.ns == 0 {
			return
		}
		unit := lo.Ternary(samples[0].IsSteady, " a step", "")
		if samples[0].IsSteady && root.ns > longestNS {
			longest, longestNS = len(all), root.ns
		}
		graph := draw(root, unit)
		graph.Title, graph.Note = title, fmt.Sprintf("%s%s, from %s", units.Duration(int64(root.ns)), unit, units.Counted(count, "sample"))
		graph.ID = "flame-" + lo.Ternary(isWorker, "workers", phase)
		all = append(all, graph)
	}
	add("data, in the loader's workers", "data", true)
	for _, phase := range model.PhaseNames {
		add(phase, phase, false)
	}
	add(model.UseNames["evaluation"], model.EvalStage, false)
	add(model.UseNames["warmup"], model.WarmupStage, false)
	add(model.UseNames["startup"], trace.StartupPhase, false)
	add(model.UseNames["other"], trace.OutsidePhase, false)
	if all != nil {
		all[longest].IsOpen = true
	}
	return all
}

func draw(root *call, unit string) (graph flame) {
	type placed struct {
		*call
		left  float64
		depth int
	}
	var all []placed
	var place func(parent *call, left float64, depth int)
	place = func(parent *call, left float64, depth int) {
		slices.SortStableFunc(parent.callees, func(a, b *call) int { return cmp.Compare(b.ns, a.ns) })
		for _, c := range parent.callees {
			if c.ns >= leastWidth*root.ns {
				all = append(all, placed{c, left, depth})
				place(c, left, depth+1)
			}
			left += c.ns
		}
	}
	place(root, 0, 0)
	// A caller is at least as wide as its callees, and comes before them, so none is left hanging.
	slices.SortStableFunc(all, func(a, b placed) int { return cmp.Compare(b.ns, a.ns) })
	rows := 0
	for _, p := range all[:min(len(all), maxBoxes)] {
		rows = max(rows, p.depth+1)
		name, share := units.LineName(p.frame), 100*p.ns/root.ns
		graph.Boxes = append(graph.Boxes, box{
			Label: name, Class: lo.Ternary(p.frame.Library() == "", "own", "library"),
			Tip:   fmt.Sprintf("%s: %s%s (%s)", name, units.Duration(int64(p.ns)), unit, units.Percent(share)),
			Style: template.CSS(fmt.Sprintf("left:%.2f%%;width:%.2f%%;top:%dpx", 100*p.left/root.ns, share, rowPixels*p.depth)),
		})
	}
	graph.Style = template.CSS(fmt.Sprintf("height:%dpx", rowPixels*rows))
	return graph
}
