//go:build linux

package driver

//go:generate ./names.sh

// #cgo LDFLAGS: -ldl
import "C" // For forward_linux.c.

import (
	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// openLibrary starts NVML for the life of the process.
func openLibrary() error {
	if dl.New("libnvidia-ml.so.1", dl.RTLD_LAZY|dl.RTLD_GLOBAL).Open() != nil {
		return errNoLibrary
	}
	return check(nvml.Init())
}

func result[T any](value T, code nvml.Return) (T, error) { return value, check(code) }

func optional[T any](value T, code nvml.Return) *T {
	if code != nvml.SUCCESS {
		return nil
	}
	return &value
}
