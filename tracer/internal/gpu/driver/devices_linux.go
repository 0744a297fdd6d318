package driver

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/samber/lo"
)

// openCard returns a card and its MIG instances. Like CUDA, it skips a card
// that a device cgroup hides.
func openCard(index int) []*card {
	handle, err := result(nvml.DeviceGetHandleByIndex(index))
	var c *card
	if err == nil {
		c, err = identify(handle, Device{Index: index, Minor: -1})
	}
	if err == nil {
		c.Split, err = isSplit(handle)
	}
	switch {
	case err == errForbidden:
		return nil
	case err != nil:
		return []*card{unanswering(index, err)}
	}
	c.Minor = lo.FromPtrOr(optional(handle.GetMinorNumber()), -1)
	return append([]*card{c}, c.openInstances()...)
}

func unanswering(index int, err error) *card {
	return &card{Device: Device{Index: index, Minor: -1, Problem: new(ReasonOf(err))}}
}

func identify(handle nvml.Device, device Device) (c *card, err error) {
	device.UUID, err = result(handle.GetUUID())
	device.Name, _ = handle.GetName()
	return &card{Device: device, handle: handle, whole: handle}, err
}

func isSplit(handle nvml.Device) (bool, error) {
	mode, _, code := handle.GetMigMode()
	if code == nvml.ERROR_NOT_SUPPORTED || code == nvml.ERROR_FUNCTION_NOT_FOUND {
		return false, nil
	}
	return mode == nvml.DEVICE_MIG_ENABLE, check(code)
}

// openInstances leaves out the empty slots, and those that a container hides.
func (c *card) openInstances() (instances []*card) {
	if !c.Split {
		return nil
	}
	slots, _ := c.handle.GetMaxMigDeviceCount()
	for slot := range slots {
		handle, code := c.handle.GetMigDeviceHandleByIndex(slot)
		if code != nvml.SUCCESS {
			continue
		}
		gi, ci := optional(handle.GetGpuInstanceId()), optional(handle.GetComputeInstanceId())
		instance, err := identify(handle, Device{Index: c.Index, Minor: c.Minor})
		if gi == nil || ci == nil || err != nil {
			continue
		}
		instance.whole = c.handle
		instance.Instance = &Instance{
			Parent:          c.UUID,
			Index:           slot,
			GPUInstance:     *gi,
			ComputeInstance: *ci,
			HasSiblings:     isPartOfSlice(instance.Name),
		}
		if instance.UUID == c.UUID {
			instance.UUID = instance.Instance.OldName()
		}
		instances = append(instances, instance)
	}
	for _, one := range instances {
		one.Instance.HasSiblings = one.Instance.HasSiblings || slices.ContainsFunc(instances, func(other *card) bool {
			return other != one && other.Instance.GPUInstance == one.Instance.GPUInstance
		})
	}
	return instances
}

// OldName is the only name that an instance had before driver 470.
func (i *Instance) OldName() string {
	return "MIG-" + i.Parent + "/" + strconv.Itoa(i.GPUInstance) + "/" + strconv.Itoa(i.ComputeInstance)
}

// isPartOfSlice tells "MIG 1c.3g.40gb" from "MIG 3g.40gb", for siblings that a container hides.
func isPartOfSlice(name string) bool {
	_, profile, _ := strings.Cut(name, "MIG ")
	first, _, _ := strings.Cut(profile, ".")
	return strings.HasSuffix(first, "c")
}

func (c *card) listProcesses() {
	if c.Split {
		return
	}
	running, code := c.handle.GetComputeRunningProcesses()
	// Most cards have no MPS, and old drivers no such list.
	clients, _ := c.handle.GetMPSComputeRunningProcesses()
	c.Listed = code == nvml.SUCCESS
	c.PIDs = lo.Uniq(lo.FilterMap(slices.Concat(running, clients), func(p nvml.ProcessInfo, _ int) (int32, bool) {
		return int32(p.Pid), len(clients) == 0 || !isMPSServer(int32(p.Pid))
	}))
	c.Bytes = lo.FilterSliceToMap(slices.Concat(running, clients), func(p nvml.ProcessInfo) (int32, int64, bool) {
		// NVML_VALUE_NOT_AVAILABLE is -1.
		return int32(p.Pid), int64(p.UsedGpuMemory), int64(p.UsedGpuMemory) > 0
	})
}

// isMPSServer recognises the process that holds a card on its clients' behalf.
func isMPSServer(pid int32) bool {
	name, _ := os.ReadFile("/proc/" + strconv.Itoa(int(pid)) + "/comm")
	return strings.HasPrefix(string(name), "nvidia-cuda-mps")
}
