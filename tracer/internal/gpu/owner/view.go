//go:build linux

package owner

import (
	"slices"
	"strings"
)

// view is what a process's environment says about the cards it can use.
type view struct {
	restricted bool   // CUDA_VISIBLE_DEVICES is set, if only to nothing
	visible    string // CUDA_VISIBLE_DEVICES
	busOrder   bool   // CUDA_DEVICE_ORDER is PCI_BUS_ID
	granted    string // NVIDIA_VISIBLE_DEVICES
	// contained is true in a container that the recorder is outside of.
	contained bool
	usesCUDA  bool
}

func viewOf(environ []string, contained bool) view {
	v := view{contained: contained}
	// Backwards, because getenv finds the first of two definitions.
	for _, variable := range slices.Backward(environ) {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "CUDA_VISIBLE_DEVICES":
			v.restricted, v.visible = true, strings.Clone(value)
		case "CUDA_DEVICE_ORDER":
			v.busOrder = value == "PCI_BUS_ID"
		case "NVIDIA_VISIBLE_DEVICES":
			v.granted = strings.Clone(value)
		}
	}
	return v
}
