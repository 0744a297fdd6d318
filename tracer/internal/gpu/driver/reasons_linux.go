package driver

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Everything is what is missing when no figure was measured.
const Everything = "GPU figures"

// CheckCard is the remedy for a card that misbehaves.
const CheckCard = "check the card with nvidia-smi, and dmesg for Xid errors"

// Reason is an error with a remedy.
type Reason struct{ Why, Remedy string }

// NewReason returns a Reason, which can be compared with ==.
func NewReason(why, remedy string) Reason { return Reason{why, remedy} }

func (r Reason) Error() string { return r.Why }

// ReasonOf returns err's reason. Any other error comes from starting the sampler.
func ReasonOf(err error) Reason {
	r := Reason{err.Error(), "check that gpuprof can start itself on this node"}
	errors.As(err, &r)
	return r
}

// Explain says that what is missing because of err.
func Explain(what string, err error) trace.Unmeasured {
	r := ReasonOf(err)
	return trace.Unmeasured{ID: "gpu", What: what, Why: r.Why, Remedy: r.Remedy}
}

const nameExporter = "name a dcgm-exporter with --dcgm-exporter URL"

var (
	errNoLibrary = NewReason("no NVIDIA driver (libnvidia-ml.so.1 did not load)",
		"install the driver, or give the container a GPU")
	errOldDriver = NewReason("the NVIDIA driver is too old", "upgrade the driver")
	errOldForGPM = NewReason("the NVIDIA driver is too old for GPM counters",
		"upgrade it for a Hopper or later card, or "+nameExporter)
	errNoGPM       = NewReason("the card has no GPM counters, which came with Hopper", nameExporter)
	errUnsupported = NewReason("not supported on this card", "use one that reports it")
	errForbidden   = NewReason("NVML denied permission", "run as root, or get access to /dev/nvidia*")
	errParents     = NewReason("under MIG these exist only for the whole card", "run on a whole card")
	errSiblings    = NewReason("these exist only for a GPU instance, and this one has several compute instances",
		"give it just one")
	errBadValue = NewReason("NVML gave NaN or an impossible value", "upgrade the driver if it persists")

	// ErrLost is the reason for every figure of a card that has fallen off the bus.
	ErrLost = NewReason("the card is lost", CheckCard)

	// errNotNow leaves a figure out of one sample, and is no cause for a remark.
	errNotNow = errors.New("not in this sample")
)

var returnReasons = map[nvml.Return]Reason{
	nvml.ERROR_NOT_SUPPORTED:     errUnsupported,
	nvml.ERROR_NO_PERMISSION:     errForbidden,
	nvml.ERROR_DRIVER_NOT_LOADED: NewReason("the NVIDIA driver is not loaded", "check that nvidia-smi works"),
	nvml.ERROR_LIB_RM_VERSION_MISMATCH: NewReason("NVML and the kernel driver differ in version",
		"reboot, or reload the driver"),
	nvml.ERROR_GPU_IS_LOST:        ErrLost,
	nvml.ERROR_FUNCTION_NOT_FOUND: errOldDriver,
}

func check(code nvml.Return) error {
	if code == nvml.SUCCESS {
		return nil
	}
	if known, ok := returnReasons[code]; ok {
		return known
	}
	return NewReason(fmt.Sprintf("NVML returned error %d", int32(code)), CheckCard)
}

func result[T any](value T, code nvml.Return) (T, error) { return value, check(code) }

func optional[T any](value T, code nvml.Return) *T {
	if code != nvml.SUCCESS {
		return nil
	}
	return &value
}
