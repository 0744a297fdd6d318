//go:build linux

package gpu

import (
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// shortestWindow is a little over the 100 ms that GPM needs between snapshots.
const shortestWindow = 110 * time.Millisecond

// counters computes a card's GPM metrics from its last two snapshots.
type counters struct {
	older, newer snapshot
}

// snapshot is a reading of the counters. Its buffer lasts as long as the process.
type snapshot struct {
	buffer nvml.GpmSample
	err    error
}

// advance takes a new snapshot in place of the older one.
func (c *counters) advance(device nvml.Device) {
	c.older, c.newer = c.newer, c.older
	c.newer.err = c.newer.take(device)
}

func (s *snapshot) take(device nvml.Device) error {
	support, err := call(device.GpmQueryDeviceSupport, "nvmlGpmQueryDeviceSupport")
	switch {
	case err == returnReasons[nvml.ERROR_NOT_SUPPORTED], err == nil && support.IsSupportedDevice == 0:
		return errNoGPM
	case err != nil:
		return err
	case !exported("nvmlGpmSampleGet"):
		return errOldDriver
	}
	if s.buffer == nil {
		buffer, err := call(nvml.GpmSampleAlloc, "nvmlGpmSampleAlloc")
		if err != nil {
			return err
		}
		s.buffer = buffer
	}
	return check(device.GpmSampleGet(s.buffer))
}

// read needs two calls to advance. It only does arithmetic on the snapshots.
func (c *counters) read(id nvml.GpmMetricId) (float64, error) {
	switch {
	case c.newer.err != nil:
		return 0, c.newer.err
	case c.older.err != nil:
		return 0, c.older.err
	case !exported("nvmlGpmMetricsGet"):
		return 0, errOldDriver
	}
	query := nvml.GpmMetricsGetType{NumMetrics: 1, Sample1: c.older.buffer, Sample2: c.newer.buffer}
	query.Metrics[0].MetricId = uint32(id)
	if err := check(nvml.GpmMetricsGet(&query)); err != nil {
		return 0, err
	}
	return query.Metrics[0].Value, check(nvml.Return(query.Metrics[0].NvmlReturn))
}
