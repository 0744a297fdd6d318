package explore

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxKernels, maxKernelName = 25, 120

// Step is all that is known of one, but for its stacks.
type Step struct {
	Processes []*Timed `json:"processes"`
	// Kernels has those that took longest, and OtherKernels counts the rest.
	Kernels      []*Kernel `json:"kernels,omitempty"`
	OtherKernels int       `json:"otherKernels,omitempty"`

	kernels map[Kernel]*Kernel
	gpuNS   map[int]int64
}

// Timed is one process's part in a step.
type Timed struct {
	Process int `json:"process"`
	// Times is on the host's clock. Device is on the GPU's, or nil.
	Times
	Device *Times `json:"device,omitempty"`
	// GPU is the time for which its card ran what the step launched.
	GPU      *int64 `json:"gpu,omitempty"`
	Captured bool   `json:"captured,omitempty"`
}

// Times is a step on one clock. Phases are in the order of model.PhaseNames.
type Times struct {
	NS     int64    `json:"ns"`
	Phases []*int64 `json:"phases"`
}

func timesOf(ns int64, phases []trace.Phase) Times {
	t := Times{NS: rounded(ns)}
	for _, phase := range phases {
		if phase.NS != nil {
			phase.NS = new(rounded(*phase.NS))
		}
		t.Phases = append(t.Phases, phase.NS)
	}
	return t
}

// Kernel is the launches of one name from one phase, as means over the processes that were captured.
type Kernel struct {
	Name  string  `json:"name"`
	Phase string  `json:"phase"`
	Count float64 `json:"count"`
	NS    int64   `json:"ns"`
}

// One has a single step.
func One(ctx context.Context, r *model.Report, step int64) *Data {
	d := newData(r)
	d.addSteps(ctx, r, []int64{step})
	return d
}

// addSteps takes their numbers in order.
func (d *Data) addSteps(ctx context.Context, r *model.Report, numbers []int64) {
	d.Steps, d.Stacks, d.Outlines = map[int64]*Step{}, nil, nil
	if len(numbers) == 0 {
		return
	}
	for _, n := range numbers {
		d.Steps[n] = &Step{kernels: map[Kernel]*Kernel{}, gpuNS: map[int]int64{}}
	}
	stacks := &stacks{d, numbers, map[thread][]*Stretch{}, map[string]int{}}
	d.note(r.Scan(ctx, numbers[0], numbers[len(numbers)-1], func(rows trace.Rows) {
		for i := range rows.Steps {
			d.addTimed(&rows.Steps[i])
		}
		for i := range rows.Kernels {
			d.addKernel(&rows.Kernels[i])
		}
		for i := range rows.Stacks {
			stacks.add(&rows.Stacks[i])
		}
	}, "steps", "kernels", "stacks"))
	stacks.finish()

	maps.DeleteFunc(d.Steps, func(_ int64, s *Step) bool { return s.Processes == nil })
	order := map[int]int{}
	for i, rank := range r.Ranks {
		if at, isKnown := d.processAt[rank.ID()]; isKnown {
			order[at] = i
		}
	}
	for _, s := range d.Steps {
		slices.SortStableFunc(s.Processes, func(a, b *Timed) int { return cmp.Compare(order[a.Process], order[b.Process]) })
		s.rankKernels()
	}
}

func (d *Data) addTimed(row *trace.Step) {
	s := d.Steps[row.Step]
	if s == nil || row.Kind != trace.Train {
		return
	}
	t := &Timed{Process: d.process(row.Host, row.PID), Times: timesOf(row.DurationNS, row.Phases()), Captured: row.Profiled != nil}
	if row.DeviceDurationNS != nil {
		t.Device = new(timesOf(*row.DeviceDurationNS, row.DevicePhases()))
	}
	s.Processes = append(s.Processes, t)
}

func (d *Data) addKernel(row *trace.Kernel) {
	if row.Step == nil || d.Steps[*row.Step] == nil {
		return
	}
	s, key := d.Steps[*row.Step], Kernel{Name: row.Name, Phase: row.Phase}
	if s.kernels[key] == nil {
		s.kernels[key] = &Kernel{Name: units.ShortKernel(row.Name, maxKernelName), Phase: row.Phase}
	}
	s.kernels[key].Count++
	s.kernels[key].NS += row.DurationNS
	s.gpuNS[d.process(row.Host, row.PID)] += row.ExposedNS
}

func (s *Step) rankKernels() {
	for _, t := range s.Processes {
		if ns, isCaptured := s.gpuNS[t.Process]; isCaptured {
			t.GPU = &ns
		}
	}
	all := slices.SortedFunc(maps.Values(s.kernels), func(a, b *Kernel) int {
		return cmp.Or(cmp.Compare(b.NS, a.NS), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Phase, b.Phase))
	})
	s.Kernels = all[:min(len(all), maxKernels)]
	s.OtherKernels = len(all) - len(s.Kernels)
	for _, k := range s.Kernels {
		k.Count /= float64(len(s.gpuNS))
		k.NS /= int64(len(s.gpuNS))
	}
}
