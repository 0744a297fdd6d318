//go:build linux

package gpu

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	everything = "GPU figures"
	checkCard  = "check the card with nvidia-smi, and dmesg for Xid errors"
	nameByUUID = "set CUDA_VISIBLE_DEVICES to the cards' UUIDs (nvidia-smi -L)"
)

// reason is why a figure is missing, in words for the report.
type reason struct{ why, remedy string }

func (r reason) Error() string { return r.why }

var (
	errNoLibrary  = reason{"no NVIDIA driver (libnvidia-ml.so.1 did not load)", "install the driver, or give the container a GPU"}
	errOldDriver  = reason{"the NVIDIA driver is too old", "upgrade the driver"}
	errNoGPM      = reason{"the card has no GPM counters", "use a Hopper or later card"}
	errMIG        = reason{"MIG instances are not measured", "run on a whole card"}
	errBadValue   = reason{"NVML gave NaN or an impossible value", "upgrade the driver if it persists"}
	errNoCards    = reason{"NVML sees no card", "check that nvidia-smi -L lists one"}
	errNoneUsed   = reason{"the job was not seen to use a card", "if it does, " + nameByUUID}
	errNoneNamed  = reason{"CUDA_VISIBLE_DEVICES names no card of this node", nameByUUID}
	errWhichCard  = reason{"cannot tell which cards are the job's", nameByUUID}
	errCardOrder  = reason{"CUDA and NVML may number this node's cards differently", nameByUUID}
	errTooShort   = reason{"the job ended before the first sample", "profile a longer run"}
	errUnanswered = reason{"NVML had not answered when the job ended", checkCard}
)

var returnReasons = map[nvml.Return]reason{
	nvml.ERROR_NOT_SUPPORTED:           {"not supported on this card", "use a card or platform that reports it"},
	nvml.ERROR_NO_PERMISSION:           {"NVML denied permission", "run as root, or get access to /dev/nvidia*"},
	nvml.ERROR_DRIVER_NOT_LOADED:       {"the NVIDIA driver is not loaded", "check that nvidia-smi works"},
	nvml.ERROR_LIB_RM_VERSION_MISMATCH: {"NVML and the kernel driver differ in version", "reboot, or reload the driver"},
	nvml.ERROR_GPU_IS_LOST:             {"the card is lost", checkCard},
	nvml.ERROR_FUNCTION_NOT_FOUND:      errOldDriver,
}

// check turns a return code into a reason. It must not format the code as an
// error: that calls nvmlErrorString, one more symbol that could be missing.
func check(code nvml.Return) error {
	if code == nvml.SUCCESS {
		return nil
	}
	if known, ok := returnReasons[code]; ok {
		return known
	}
	return reason{fmt.Sprintf("NVML returned error %d", int32(code)), checkCard}
}

func hung(timeout time.Duration) error {
	return reason{fmt.Sprintf("NVML hung for %v, so the GPU sampler was ended", timeout), checkCard}
}

func died(exit error) error {
	if exit == nil {
		return reason{"the GPU sampler exited early", checkCard}
	}
	return reason{fmt.Sprintf("the GPU sampler crashed (%v)", exit), checkCard}
}

func explain(what string, err error) trace.Unmeasured {
	r := reason{err.Error(), "check that gpuprof can start itself on this node"}
	errors.As(err, &r)
	return trace.Unmeasured{What: what, Why: r.why, Remedy: r.remedy}
}

// gaps collects the metrics that were ever missing, once for each cause.
type gaps []gap

type gap struct {
	cause   error
	metrics []string
}

func (g *gaps) add(metric string, cause error) {
	i := slices.IndexFunc(*g, func(known gap) bool { return known.cause == cause })
	if i < 0 {
		*g = append(*g, gap{cause, []string{metric}})
	} else if known := &(*g)[i]; !slices.Contains(known.metrics, metric) {
		known.metrics = append(known.metrics, metric)
	}
}

func (g gaps) unmeasured() []trace.Unmeasured {
	var list []trace.Unmeasured
	for _, gap := range g {
		what := strings.Join(gap.metrics, ", ")
		if len(gap.metrics) == len(metrics) {
			what = everything
		}
		list = append(list, explain(what, gap.cause))
	}
	return list
}
