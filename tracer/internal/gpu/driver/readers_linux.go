package driver

import (
	"cmp"
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/samber/lo"
)

func number[T int | uint32 | uint64](value T, code nvml.Return) (float64, error) {
	return float64(value), check(code)
}

func thousandths[T uint32 | uint64](value T, code nvml.Return) (float64, error) {
	return float64(value) / 1000, check(code)
}

// busy covers the driver's last 1/6 to 1 s, whatever the sample's interval.
func busy(c *card) (float64, error) {
	rates, code := c.handle.GetUtilizationRates()
	return number(rates.Gpu, code)
}

func memoryBusy(c *card) (float64, error) {
	rates, code := c.handle.GetUtilizationRates()
	return number(rates.Memory, code)
}

// power covers the last second on Ampere and later, except A100. On other cards it is an instant's.
func power(c *card) (float64, error)       { return thousandths(c.handle.GetPowerUsage()) }
func powerLimit(c *card) (float64, error)  { return thousandths(c.handle.GetEnforcedPowerLimit()) }
func smClock(c *card) (float64, error)     { return number(c.handle.GetClockInfo(nvml.CLOCK_SM)) }
func pcieReplays(c *card) (float64, error) { return number(c.handle.GetPcieReplayCounter()) }

func temperature(c *card) (float64, error) {
	return number(c.handle.GetTemperature(nvml.TEMPERATURE_GPU))
}

func memoryTemperature(c *card) (float64, error) {
	degrees, err := field(c, nvml.FI_DEV_MEMORY_TEMP, 0)
	if err == nil && degrees == 0 {
		return 0, errUnsupported // What a card with no such sensor may say.
	}
	return degrees, err
}

func energy(c *card) (float64, error) {
	millijoules, err := number(c.handle.GetTotalEnergyConsumption())
	grown, over, err := c.growth("energy", millijoules, err)
	return grown / 1000 * c.interval.Seconds() / over.Seconds(), err
}

func memoryUsed(c *card) (float64, error) {
	// Version 2 leaves out what the driver reserves for itself.
	if memory := optional(c.handle.GetMemoryInfo_v2()); memory != nil {
		return float64(memory.Used), nil
	}
	memory, code := c.handle.GetMemoryInfo()
	return number(memory.Used, code)
}

func memoryTotal(c *card) (float64, error) {
	memory, code := c.handle.GetMemoryInfo()
	if code == nvml.SUCCESS && memory.Total == 0 {
		return 0, errBadValue
	}
	return number(memory.Total, code)
}

func eccErrors(kind nvml.MemoryErrorType) reader {
	return func(c *card) (float64, error) { return number(c.handle.GetTotalEccErrors(kind, nvml.VOLATILE_ECC)) }
}

// clockReasons is by the bit's number. It leaves out idleness and the display's needs, which hold nothing back.
var clockReasons = []string{
	1: "app_clocks", 2: "power_cap", 3: "hw_slowdown", 4: "sync_boost",
	5: "sw_thermal", 6: "hw_thermal", 7: "power_brake", 9: "board_limit", 10: "reliability",
}

func throttling(c *card, r *row) error {
	bits, err := result(c.handle.GetCurrentClocksEventReasons())
	if err == errOldDriver {
		bits, err = result(c.handle.GetCurrentClocksThrottleReasons())
	}
	if err != nil {
		return err
	}
	names := lo.Filter(clockReasons, func(name string, bit int) bool { return name != "" && bits&(1<<bit) != 0 })
	r.ThrottleReasons = new(strings.Join(names, ","))
	return nil
}

func remappedRows(c *card, r *row) error {
	corrected, uncorrected, pending, failed, code := c.handle.GetRemappedRows()
	if code != nvml.SUCCESS {
		return check(code)
	}
	state := "none"
	if failed {
		state = "failed"
	} else if pending {
		state = "pending"
	}
	r.RemappedRows, r.RemapState = new(int64(corrected+uncorrected)), &state
	return nil
}

// pcie has no use for NVML's byte counters: they wrap at 4 GiB, several times a sample.
func pcie(id nvml.GpmMetricId, direction nvml.PcieUtilCounter) reader {
	return preferGPM(id, func(c *card) (float64, error) {
		if !c.mayBlock {
			return 0, errNotNow
		}
		c.source = fromSpot
		kib, err := number(c.handle.GetPcieThroughput(direction))
		return kib * 1024, err
	})
}

func nvlink(id nvml.GpmMetricId, counter uint32) origin {
	const allLinks = math.MaxUint32
	return origin{cumulative: true, read: preferGPM(id, func(c *card) (float64, error) {
		kib, err := field(c, counter, allLinks)
		grown, over, err := c.growth("field "+strconv.Itoa(int(counter)), kib, err)
		return math.Round(grown * 1024 / over.Seconds()), err
	})}
}

// preferGPM gives a link's bytes a second.
func preferGPM(id nvml.GpmMetricId, otherwise reader) reader {
	return func(c *card) (float64, error) {
		mib, err := c.gpm.read(id)
		if err != nil || !size(mib) {
			return otherwise(c)
		}
		c.source = fromGPM
		return math.Round(mib * (1 << 20)), nil
	}
}

func field(c *card, id, scope uint32) (float64, error) {
	values := []nvml.FieldValue{{FieldId: id, ScopeId: scope}}
	if err := cmp.Or(check(c.handle.GetFieldValues(values)), check(nvml.Return(values[0].NvmlReturn))); err != nil {
		return 0, err
	}
	switch bits := binary.LittleEndian.Uint64(values[0].Value[:]); nvml.ValueType(values[0].ValueType) {
	case nvml.VALUE_TYPE_DOUBLE:
		return math.Float64frombits(bits), nil
	case nvml.VALUE_TYPE_UNSIGNED_INT, nvml.VALUE_TYPE_SIGNED_INT:
		return float64(uint32(bits)), nil
	case nvml.VALUE_TYPE_UNSIGNED_SHORT:
		return float64(uint16(bits)), nil
	default:
		return float64(bits), nil
	}
}
