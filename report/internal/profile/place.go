package profile

import (
	"cmp"
	"math"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// weights adds up time by a key, and remembers the order in which keys came, so that ties fall the same way.
type weights[K comparable] struct {
	keys []K
	ns   map[K]float64
}

func (w *weights[K]) add(key K, ns float64) {
	if w.ns == nil {
		w.ns = map[K]float64{}
	}
	if _, isKnown := w.ns[key]; !isKnown {
		w.keys = append(w.keys, key)
	}
	w.ns[key] += ns
}

func (w *weights[K]) heaviest() (key K, ns float64) {
	for i, next := range w.keys {
		if i == 0 || w.ns[next] > ns {
			key, ns = next, w.ns[next]
		}
	}
	return key, ns
}

// most gives the key that has over half of total, or nil.
func (w *weights[K]) most(total float64) *K {
	if key, ns := w.heaviest(); 2*ns > total {
		return &key
	}
	return nil
}

// Visit is a sample, with the index among its Users of the frame that is being looked at.
type Visit struct {
	*model.Sampled
	Depth int
}

func (v Visit) frame() trace.Frame { return v.Frames[v.Users[v.Depth]] }

// Describe gives the heaviest line of some visits to one function, with what they do beneath it.
func Describe(visits []Visit) model.Place {
	var lines, callers, calls, beneath weights[trace.Frame]
	var activities weights[string]
	var total, known, running float64
	place, firstSeen := model.Place{}, map[trace.Frame]trace.Frame{}
	function := func(f trace.Frame) trace.Frame {
		firstSeen[Function(f)] = cmp.Or(firstSeen[Function(f)], f)
		return firstSeen[Function(f)]
	}
	for _, v := range visits {
		total, place.Samples = total+v.NS, place.Samples+v.Count
		lines.add(v.frame(), v.NS)
		if v.Depth > 0 {
			callers.add(v.Frames[v.Users[v.Depth-1]], v.NS)
		}
		if call := v.Frames.Call(v.Users[v.Depth]); call >= 0 {
			calls.add(function(v.Frames[call]), v.NS)
			addOnce(&beneath, v.Frames[call:], function, v.NS)
		}
		if activity := activityOf(v.Sampled); activity != "" {
			activities.add(activity, v.NS)
		}
		if v.Running != nil {
			known += v.NS
			if *v.Running {
				running += v.NS
			}
		}
	}
	place.Frame, _ = lines.heaviest()
	place.Caller, place.Call, place.Activity = callers.most(total), calls.most(total), activities.most(total)
	// Any two functions that each have over half are in one stack, so the lightest is the innermost.
	for _, f := range beneath.keys {
		if 2*beneath.ns[f] > total && (place.Innermost == nil || beneath.ns[f] <= beneath.ns[*place.Innermost]) {
			place.Innermost = &f
		}
	}
	if known > 0 {
		place.RunningPct = new(math.Round(1e3*running/known) / 10)
	}
	return place
}

func activityOf(s *model.Sampled) string {
	switch {
	case s.Activity != "":
		return s.Activity
	case s.InGC:
		return model.Collecting
	case s.AwaitsGPU:
		return model.AwaitingGPU
	}
	return ""
}

// addOnce counts a function that calls itself only once.
func addOnce(w *weights[trace.Frame], frames trace.Frames, key func(trace.Frame) trace.Frame, ns float64) {
	seen := make(map[trace.Frame]bool, len(frames))
	for i, f := range frames {
		if f = key(f); !seen[f] && frames.Call(i-1) == i {
			seen[f] = true
			w.add(f, ns)
		}
	}
}
