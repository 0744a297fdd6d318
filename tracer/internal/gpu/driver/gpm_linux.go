package driver

import (
	"cmp"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// shortestWindow is a little over the 100 ms that GPM needs between snapshots.
const shortestWindow = 110 * time.Millisecond

// counters computes a card's GPM metrics from its last two snapshots.
type counters struct {
	older, newer snapshot
	results      []nvml.GpmMetric
	err          error
}

// linkIDs are computed together with workIDs, since a query is 19 kB whatever it asks for.
var linkIDs = []nvml.GpmMetricId{
	nvml.GPM_METRIC_PCIE_TX_PER_SEC, nvml.GPM_METRIC_PCIE_RX_PER_SEC,
	nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}

// snapshot is a reading of the counters. Its buffer lasts as long as the process.
type snapshot struct {
	buffer nvml.GpmSample
	err    error
}

// advance takes a new snapshot in place of the older one.
func (c *counters) advance(of *card) {
	c.older, c.newer = c.newer, c.older
	c.newer.err = c.newer.take(of)
	if of.since == 0 {
		c.older.err = errNotNow
	}
	if c.err = cmp.Or(c.newer.err, c.older.err); c.err == nil {
		c.err = c.compute(slices.Concat(workIDs, linkIDs))
		// Lest a card with no links lose its work figures too.
		if c.err != nil {
			c.err = c.compute(workIDs)
		}
	}
	if c.err == errOldDriver {
		c.err = errOldForGPM
	}
}

// compute only does arithmetic on the snapshots.
func (c *counters) compute(ids []nvml.GpmMetricId) error {
	query := nvml.GpmMetricsGetType{NumMetrics: uint32(len(ids)), Sample1: c.older.buffer, Sample2: c.newer.buffer}
	for i, id := range ids {
		query.Metrics[i].MetricId = uint32(id)
	}
	code := nvml.GpmMetricsGet(&query)
	c.results = append(c.results[:0], query.Metrics[:len(ids)]...)
	return check(code)
}

func hasGPM(whole nvml.Device) error {
	support, err := result(whole.GpmQueryDeviceSupport())
	if err == errUnsupported || err == nil && support.IsSupportedDevice == 0 {
		return errNoGPM
	}
	return err
}

func (s *snapshot) take(of *card) error {
	if err := hasGPM(of.whole); err != nil {
		return err
	}
	if s.buffer == nil {
		buffer, err := result(nvml.GpmSampleAlloc())
		if err != nil {
			return err
		}
		s.buffer = buffer
	}
	if of.Instance != nil {
		return check(of.whole.GpmMigSampleGet(of.Instance.GPUInstance, s.buffer))
	}
	return check(of.whole.GpmSampleGet(s.buffer))
}

func (c *counters) read(id nvml.GpmMetricId) (float64, error) {
	for _, metric := range c.results {
		if metric.MetricId == uint32(id) {
			return metric.Value, cmp.Or(c.err, check(nvml.Return(metric.NvmlReturn)))
		}
	}
	return 0, cmp.Or(c.err, check(nvml.ERROR_NOT_SUPPORTED))
}
