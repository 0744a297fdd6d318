package driver

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// describe says what the card is. all has its MIG instances, among the rest.
func (c *card) describe(all []*card) trace.Accelerator {
	a := trace.Accelerator{Vendor: "NVIDIA", Index: &c.Index, MIGInstances: []trace.MIGInstance{}, NVLinks: []trace.NVLink{}}
	if c.handle == nil {
		return a
	}
	a.Profiled, a.UUID, a.Name, a.MIG = true, &c.UUID, c.name(), &c.Split
	a.PCIAddress, a.MemoryBytes = pciAddress(c.handle.GetPciInfo()), c.memorySize()
	if major, minor, code := c.handle.GetCudaComputeCapability(); code == nvml.SUCCESS {
		a.ComputeCapability = new(fmt.Sprintf("%d.%d", major, minor))
	}
	a.PowerLimitW = plausible("w")(powerLimit(c))
	a.DefaultPowerLimitW = plausible("w")(thousandths(c.handle.GetPowerManagementDefaultLimit()))
	a.MaxSMClockMHz = plausible("mhz")(number(c.handle.GetMaxClockInfo(nvml.CLOCK_SM)))
	if err := hasGPM(c.handle); err == nil || err == errNoGPM || err == errOldDriver {
		a.GPM = new(err == nil)
	}
	for _, part := range all {
		if i := part.Instance; i != nil && i.Parent == c.UUID {
			a.MIGInstances = append(a.MIGInstances, trace.MIGInstance{
				UUID:            part.UUID,
				Name:            part.name(),
				GPUInstance:     i.GPUInstance,
				ComputeInstance: i.ComputeInstance,
				MemoryBytes:     part.memorySize(),
			})
		}
	}
	a.NVLinks, a.Fabric = nvlinks(c.handle), fabric(c.handle)
	return a
}

// plausible turns a reading in a unit into a figure, or nil.
func plausible(unit string) func(float64, error) *float64 {
	return func(value float64, err error) *float64 {
		return lo.Ternary(err == nil && isPlausible(unit, value), &value, nil)
	}
}

func (c *card) name() *string { return lo.EmptyableToPtr(c.Name) }

func (c *card) memorySize() *int64 {
	if bytes, err := memoryTotal(c); err == nil && size(bytes) {
		return new(int64(bytes))
	}
	return nil
}

func pciAddress(info nvml.PciInfo, code nvml.Return) *string {
	// A switch that is not on this node's bus has an address of all ones.
	if code != nvml.SUCCESS || info.Device > 31 {
		return nil
	}
	return new(fmt.Sprintf("%04x:%02x:%02x.0", info.Domain, info.Bus, info.Device))
}

func nvlinks(handle nvml.Device) []trace.NVLink {
	var peers []string
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, code := handle.GetNvLinkState(link); code == nvml.SUCCESS && state == nvml.FEATURE_ENABLED {
			peers = append(peers, nvlinkPeer(handle, link))
		}
	}
	return lo.Map(lo.Uniq(peers), func(peer string, _ int) trace.NVLink {
		return trace.NVLink{Peer: peer, Links: lo.Count(peers, peer)}
	})
}

func nvlinkPeer(handle nvml.Device, link int) string {
	switch kind, code := handle.GetNvLinkRemoteDeviceType(link); {
	case code != nvml.SUCCESS:
	case kind == nvml.NVLINK_DEVICE_TYPE_SWITCH:
		return "switch"
	case kind == nvml.NVLINK_DEVICE_TYPE_IBMNPU:
		return "cpu"
	}
	return lo.FromPtrOr(pciAddress(handle.GetNvLinkRemotePciInfo(link)), "unknown")
}

func fabric(handle nvml.Device) *trace.Fabric {
	info, code := handle.GetGpuFabricInfoV().V2()
	if code != nvml.SUCCESS {
		var old nvml.GpuFabricInfo
		old, code = handle.GetGpuFabricInfo()
		info = nvml.GpuFabricInfo_v2{ClusterUuid: old.ClusterUuid, Status: old.Status, CliqueId: old.CliqueId, State: old.State}
	}
	switch {
	case code != nvml.SUCCESS || info.State == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED:
		return nil
	case info.State == nvml.GPU_FABRIC_STATE_NOT_STARTED:
		return &trace.Fabric{State: "not started"}
	case info.State == nvml.GPU_FABRIC_STATE_IN_PROGRESS:
		return &trace.Fabric{State: "in progress"}
	case nvml.Return(info.Status) != nvml.SUCCESS:
		return &trace.Fabric{State: "failed"}
	}
	joined := &trace.Fabric{State: "completed"}
	// A fabric that ends at its own node has an id of zeros.
	if id := info.ClusterUuid; id != [16]uint8{} {
		joined.Domain = new(fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
		joined.Clique = new(int64(info.CliqueId))
	}
	return joined
}
