//go:build linux

package driver

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/missing"
)

const nameExporter = "name a dcgm-exporter with --dcgm-exporter URL"

var (
	errNoLibrary   = missing.New("no NVIDIA driver (libnvidia-ml.so.1 did not load)", "install the driver, or give the container a GPU")
	errOldDriver   = missing.New("the NVIDIA driver is too old", "upgrade the driver")
	errOldForGPM   = missing.New("the NVIDIA driver is too old for GPM counters", "upgrade it for a Hopper or later card, or "+nameExporter)
	errNoGPM       = missing.New("the card has no GPM counters, which came with Hopper", nameExporter)
	errUnsupported = missing.New("not supported on this card", "use one that reports it")
	errForbidden   = missing.New("NVML denied permission", "run as root, or get access to /dev/nvidia*")
	errParents     = missing.New("under MIG these exist only for the whole card", "run on a whole card")
	errSiblings    = missing.New("these exist only for a GPU instance, and this one has several compute instances", "give it just one")
	errBadValue    = missing.New("NVML gave NaN or an impossible value", "upgrade the driver if it persists")
	errAvoided     = missing.New("NVML hung or crashed on the card", missing.CheckCard)

	// ErrLost is the reason for every figure of a card that has fallen off the bus.
	ErrLost = missing.New("the card is lost", missing.CheckCard)

	// errNotNow leaves a figure out of one sample, and is no cause for a remark.
	errNotNow = errors.New("not in this sample")
)

var returnReasons = map[nvml.Return]missing.Reason{
	nvml.ERROR_NOT_SUPPORTED:           errUnsupported,
	nvml.ERROR_NO_PERMISSION:           errForbidden,
	nvml.ERROR_DRIVER_NOT_LOADED:       missing.New("the NVIDIA driver is not loaded", "check that nvidia-smi works"),
	nvml.ERROR_LIB_RM_VERSION_MISMATCH: missing.New("NVML and the kernel driver differ in version", "reboot, or reload the driver"),
	nvml.ERROR_GPU_IS_LOST:             ErrLost,
	nvml.ERROR_FUNCTION_NOT_FOUND:      errOldDriver,
}

func check(code nvml.Return) error {
	if code == nvml.SUCCESS {
		return nil
	}
	if known, ok := returnReasons[code]; ok {
		return known
	}
	return missing.New(fmt.Sprintf("NVML returned error %d", int32(code)), missing.CheckCard)
}
