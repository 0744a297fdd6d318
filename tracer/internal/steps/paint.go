package steps

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type phase uint8

const (
	data phase = iota
	forward
	backward
	optimizer
	comm
	gpuWait
	graph
	checkpoint
	other
	phaseCount
)

var (
	phaseNames = []string{"data", "forward", "backward", "optimizer", "comm", "gpu_wait", "graph", "checkpoint", "other"}
	phaseOf    = [...]phase{
		event.Fetch: data, event.Backward: backward, event.Optimizer: optimizer, event.GPUWait: gpuWait, event.Comm: comm,
		event.ForwardPass: forward, event.Checkpoint: checkpoint, event.Compiled: graph, event.Replay: graph,
	}
	devicePhaseNames = lo.Map(phaseNames, func(name string, _ int) string { return trace.DevicePrefix + name })
)

// segment is a stretch of time in one phase.
type segment struct {
	phase      phase
	start, end int64
}

func totalsOf(segments []segment) (totals [phaseCount]int64) {
	for _, s := range segments {
		totals[s.phase] += s.end - s.start
	}
	return totals
}

// paint tiles base with no gap or overlap. Each instant goes to the layer that
// started last among those that cover it, which is the innermost; between
// equals, to the shorter and then to the later in the list. It sorts layers, and
// appends to painted.
func paint(painted []segment, base segment, layers []segment) []segment {
	slices.SortStableFunc(layers, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end))
	})
	stack, now := append(make([]segment, 0, 16), base), base.start
	advance := func(until int64) {
		for now < until {
			top := stack[len(stack)-1]
			if top.end <= now {
				stack = stack[:len(stack)-1]
				continue
			}
			end := min(top.end, until)
			if n := len(painted); n > 0 && painted[n-1].phase == top.phase {
				painted[n-1].end = end
			} else {
				painted = append(painted, segment{top.phase, now, end})
			}
			now = end
		}
	}
	for _, layer := range layers {
		advance(min(layer.start, base.end))
		stack = append(stack, layer)
	}
	advance(base.end)
	return painted
}

// canvas paints rows, reusing its arrays from one to the next.
type canvas struct {
	layers, waits, doing, phases []segment
}

// paintRow tiles whole twice: by what the thread was doing, which places its
// calls, and by phase, which also tells when it was blocked. between names the
// time that no mark covers. The results are good until the next row.
func (c *canvas) paintRow(whole segment, between []segment, intervals []interval) (doing, phases []segment) {
	c.layers, c.waits = append(c.layers[:0], between...), c.waits[:0]
	lastBackward := int64(-1)
	for _, i := range intervals {
		if !isPhase(i.activity) {
			continue
		}
		switch p := phaseOf[i.activity]; {
		case p == gpuWait || p == comm:
			c.waits = append(c.waits, segment{p, i.start, i.end})
		case p == optimizer && lastBackward > i.start:
			// A closure ran inside the call: the update is what follows its last backward pass.
			c.layers = append(c.layers, segment{optimizer, lastBackward, i.end})
		default:
			c.layers = append(c.layers, segment{p, i.start, i.end})
		}
		if i.activity == event.Backward {
			lastBackward = i.end
		}
	}
	c.doing = paint(c.doing[:0], whole, c.layers)
	if len(c.waits) == 0 {
		return c.doing, c.doing
	}
	c.layers = append(c.layers, c.waits...)
	c.phases = paint(c.phases[:0], whole, c.layers)
	return c.doing, c.phases
}
