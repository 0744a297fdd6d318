package steps

import (
	"cmp"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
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
	other
	phaseCount
)

var (
	phaseNames = [phaseCount]string{"data", "forward", "backward", "optimizer", "comm", "gpu_wait", "graph", "other"}
	phaseOf    = map[event.Activity]phase{
		event.Fetch: data, event.Backward: backward, event.Optimizer: optimizer, event.GPUWait: gpuWait, event.Comm: comm,
	}
)

// segment is a stretch of time in one phase.
type segment struct {
	phase      phase
	start, end int64
}

// paint tiles base with no gap or overlap. Each instant goes to the layer that
// started last among those that cover it, which is the innermost; between
// equals, to the shorter and then to the later in the list.
func paint(base segment, layers []segment) []segment {
	layers = slices.Clone(layers)
	slices.SortStableFunc(layers, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end))
	})
	var painted []segment
	stack, now := []segment{base}, base.start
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

// layers turns marked activities into what the thread was doing and,
// separately, when it was blocked.
func layers(intervals []interval) (doing, blocked []segment) {
	lastBackward := int64(-1)
	for _, i := range intervals {
		p, marked := phaseOf[i.activity]
		switch {
		case !marked:
		case p == gpuWait || p == comm:
			blocked = append(blocked, segment{p, i.start, i.end})
		case p == optimizer && lastBackward > i.start:
			// A closure ran inside the call: the update is what follows its last backward pass.
			doing = append(doing, segment{optimizer, lastBackward, i.end})
		default:
			doing = append(doing, segment{p, i.start, i.end})
		}
		if i.activity == event.Backward {
			lastBackward = i.end
		}
	}
	return doing, blocked
}
