//go:build linux

package gpu

import (
	"maps"
	"slices"
	"strings"
)

// maxViews bounds what is remembered of a job that keeps inventing environments.
const maxViews = 256

// job is a request to Serve: what is known of the job, from which to find its cards.
type job struct {
	PIDs []int32
	// Views holds each distinct view once, those of exited processes included.
	Views []view
}

// view is what a process's environment says about the cards it can use.
type view struct {
	Restricted bool   // CUDA_VISIBLE_DEVICES is set, if only to nothing
	Visible    string // CUDA_VISIBLE_DEVICES
	BusOrder   bool   // CUDA_DEVICE_ORDER is PCI_BUS_ID
	Container  string // NVIDIA_VISIBLE_DEVICES
	UsesCUDA   bool
}

func viewOf(environ []string) view {
	var v view
	// Backwards, because getenv finds the first of two definitions.
	for _, variable := range slices.Backward(environ) {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "CUDA_VISIBLE_DEVICES":
			v.Restricted, v.Visible = true, strings.Clone(value)
		case "CUDA_DEVICE_ORDER":
			v.BusOrder = value == "PCI_BUS_ID"
		case "NVIDIA_VISIBLE_DEVICES":
			v.Container = strings.Clone(value)
		}
	}
	return v
}

// processes follows the job's processes. The zero value is ready to use.
type processes struct {
	live  map[int32]view
	views []view
}

func (p *processes) add(pid int32, environ []string) { p.set(pid, viewOf(environ)) }

func (p *processes) usesCUDA(pid int32) {
	if v, ok := p.live[pid]; ok {
		v.UsesCUDA = true
		p.set(pid, v)
	}
}

func (p *processes) remove(pid int32) { delete(p.live, pid) }

func (p *processes) set(pid int32, v view) {
	if p.live == nil {
		p.live = map[int32]view{}
	}
	p.live[pid] = v
	if len(p.views) < maxViews && !slices.Contains(p.views, v) {
		p.views = append(p.views, v)
	}
}

func (p *processes) describe() job {
	return job{PIDs: slices.Collect(maps.Keys(p.live)), Views: slices.Clone(p.views)}
}
