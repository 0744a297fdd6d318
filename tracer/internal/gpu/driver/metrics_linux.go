package driver

import (
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

type (
	row    = trace.GPU
	reader func(*card) (float64, error)
)

// origin is where a column comes from. It has read for a number, or else fill.
type origin struct {
	read  reader
	fill  func(*card, *row) error
	scope scope
	// cumulative ones need a reading at the start of the first interval.
	cumulative bool
}

// origins has those that take a call of their own, by the name in a column's `from` tag.
var origins = map[string]origin{
	"busy":               {read: busy},
	"memory busy":        {read: memoryBusy},
	"power":              {read: power},
	"power limit":        {read: powerLimit},
	"energy":             {read: energy, cumulative: true},
	"memory used":        {read: memoryUsed, scope: gpuInstance},
	"memory total":       {read: memoryTotal, scope: gpuInstance},
	"temperature":        {read: temperature},
	"memory temperature": {read: memoryTemperature},
	"SM clock":           {read: smClock},
	"clock reasons":      {fill: throttling},
	"events":             {fill: takeXids, scope: computeInstance},
	"remapped rows":      {fill: remappedRows},
	"ECC corrected":      errorCount("corrected", eccErrors(nvml.MEMORY_ERROR_TYPE_CORRECTED)),
	"ECC uncorrected":    errorCount("uncorrected", eccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED)),
	"PCIe replays":       errorCount("replays", pcieReplays),
	"PCIe TX":            {read: pcie(nvml.GPM_METRIC_PCIE_TX_PER_SEC, nvml.PCIE_UTIL_TX_BYTES)},
	"PCIe RX":            {read: pcie(nvml.GPM_METRIC_PCIE_RX_PER_SEC, nvml.PCIE_UTIL_RX_BYTES)},
	"NVLink TX":          nvlink(nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX),
	"NVLink RX":          nvlink(nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX),
}

// metric is one column of a row.
type metric struct {
	Figure
	origin
	field int
}

// metrics has each column of trace.GPU that says where it comes from, and workIDs the GPM metrics that they name.
var (
	metrics []metric
	workIDs []nvml.GpmMetricId
)

func init() {
	for column := range reflect.TypeFor[row]().Fields() {
		if from := column.Tag.Get("from"); from != "" {
			name, _, _ := strings.Cut(column.Tag.Get("parquet"), ",")
			metrics = append(metrics, metric{Figure{column.Tag.Get("label"), name}, originOf(from), column.Index[0]})
		}
	}
}

func originOf(from string) origin {
	kind, number, _ := strings.Cut(from, " ")
	switch id, _ := strconv.ParseUint(number, 10, 32); kind {
	case "field":
		return origin{read: func(c *card) (float64, error) { return field(c, uint32(id), 0) }}
	case "gpm":
		workIDs = append(workIDs, nvml.GpmMetricId(id))
		return origin{scope: gpuInstance, read: func(c *card) (float64, error) {
			c.source = fromGPM
			return c.gpm.read(nvml.GpmMetricId(id))
		}}
	}
	return origins[from]
}

// errorCount gives the errors since the last reading, so that none is missed.
func errorCount(name string, read reader) origin {
	return origin{cumulative: true, read: func(c *card) (float64, error) {
		value, err := read(c)
		grown, _, err := c.growth(name, value, err)
		return grown, err
	}}
}

func (m metric) measure(c *card, r *row) error {
	c.source = fromNVML
	if err := c.check(m.scope); err != nil {
		return err
	}
	if m.fill != nil {
		return m.fill(c, r)
	}
	value, err := m.read(c)
	if err != nil {
		return err
	}
	if !isPlausible(m.Column, value) {
		return errBadValue
	}
	cell := reflect.ValueOf(r).Elem().Field(m.field)
	cell.Set(reflect.New(cell.Type().Elem()))
	// Further digits are noise, and would not compress.
	cell.Elem().Set(reflect.ValueOf(math.Round(value*1000) / 1000).Convert(cell.Type().Elem()))
	return nil
}

// isPlausible goes by the unit that ends a column's name. It rejects NaN, and the integers
// of all ones that stand for "no value".
func isPlausible(column string, v float64) bool {
	switch column[strings.LastIndexByte(column, '_')+1:] {
	case "pct":
		return v >= 0 && v <= 100
	case "w":
		return v > 0 && v < math.MaxInt32/1000
	case "c":
		return v > 0 && v < 200
	case "mhz":
		return v > 0 && v < 100_000
	}
	return size(v)
}

func size(v float64) bool { return v >= 0 && v < math.MaxInt64 }
