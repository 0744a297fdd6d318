//go:build linux

package gpu

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
	_ "github.com/gpuprof/gpuprof/tracer/internal/gpu/forward" // Defines the symbols that go-nvml calls.
)

// openLibrary starts NVML for the life of the process.
func openLibrary() error {
	// nvml.Init calls nvmlInit before LookupSymbol can be used, so look first.
	library := dl.New("libnvidia-ml.so.1", dl.RTLD_LAZY|dl.RTLD_GLOBAL)
	if library.Open() != nil {
		return errNoLibrary
	}
	if library.Lookup("nvmlInit_v2") != nil && library.Lookup("nvmlInit") != nil {
		return errOldDriver
	}
	return check(nvml.Init())
}

// exported reports whether the driver has any of a function's versions, of which
// go-nvml uses the newest. Calling a symbol that it lacks kills the process.
func exported(versions ...string) bool {
	return slices.ContainsFunc(versions, func(symbol string) bool {
		return nvml.Extensions().LookupSymbol(symbol) == nil
	})
}

// call runs an NVML function if the driver has one of its versions.
func call[T any](function func() (T, nvml.Return), versions ...string) (T, error) {
	if !exported(versions...) {
		var none T
		return none, errOldDriver
	}
	value, code := function()
	return value, check(code)
}

func driverVersion() *string {
	version, err := call(nvml.SystemGetDriverVersion, "nvmlSystemGetDriverVersion")
	if err != nil {
		return nil
	}
	return &version
}

// listCards returns the cards that this process may use, in PCI bus order.
func listCards() ([]*card, error) {
	count, err := call(nvml.DeviceGetCount, "nvmlDeviceGetCount_v2", "nvmlDeviceGetCount")
	if err != nil {
		return nil, err
	}
	var cards []*card
	for index := range count {
		c := openCard(index)
		// CUDA, too, skips the cards that a device cgroup hides.
		if c.uuid != "" || c.unreadable != returnReasons[nvml.ERROR_NO_PERMISSION] {
			cards = append(cards, c)
		}
	}
	return cards, nil
}

// openCard leaves the UUID empty if the card does not answer.
func openCard(index int) *card {
	device, err := call(func() (nvml.Device, nvml.Return) { return nvml.DeviceGetHandleByIndex(index) },
		"nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByIndex")
	if err != nil {
		return &card{unreadable: err}
	}
	uuid, err := call(device.GetUUID, "nvmlDeviceGetUUID")
	if err != nil {
		return &card{unreadable: err}
	}
	c := &card{device: device, uuid: uuid, unreadable: checkWhole(device)}
	if name, err := call(device.GetName, "nvmlDeviceGetName"); err == nil {
		c.name = name
	}
	return c
}

// checkWhole fails unless the card is known not to be split by MIG.
func checkWhole(device nvml.Device) error {
	if !exported("nvmlDeviceGetMigMode") {
		return nil
	}
	switch mode, _, code := device.GetMigMode(); {
	case code == nvml.ERROR_NOT_SUPPORTED:
		return nil
	case code == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE:
		return errMIG
	default:
		return check(code)
	}
}

// runsAny reports whether NVML lists one of pids on the card.
func runsAny(device nvml.Device, pids []int32) bool {
	lists := map[string]func() ([]nvml.ProcessInfo, nvml.Return){
		"nvmlDeviceGetComputeRunningProcesses":    device.GetComputeRunningProcesses,
		"nvmlDeviceGetMPSComputeRunningProcesses": device.GetMPSComputeRunningProcesses,
	}
	for symbol, list := range lists {
		// A list that fails is empty, which leaves the environment to go by.
		running, _ := call(list, symbol+"_v3", symbol+"_v2", symbol)
		if slices.ContainsFunc(running, func(p nvml.ProcessInfo) bool { return slices.Contains(pids, int32(p.Pid)) }) {
			return true
		}
	}
	return false
}
