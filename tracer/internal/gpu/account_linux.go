package gpu

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// account is what has and has not been measured of one of the job's devices.
type account struct {
	device  driver.Device
	sources map[string]string
	gaps    []driver.Gap
	// ended is why it has no samples any more.
	ended error

	hasGPM, silentZeros bool
	busySince           time.Duration
}

func (a *account) note(sample *driver.Sample) {
	maps.Copy(a.sources, sample.Sources)
	a.hasGPM = a.hasGPM || sample.Row.WorkSource != nil
	for _, gap := range sample.Missing {
		if gap.Reason == driver.ErrLost {
			a.ended = gap.Reason
		} else if !slices.Contains(a.gaps, gap) {
			a.gaps = append(a.gaps, gap)
		}
	}
}

// unmeasured has an entry for each cause. exporter may be nil.
func (a *account) unmeasured(exporter *dcgm.Exporter) (list []trace.Unmeasured) {
	if a.ended != nil {
		list = append(list, driver.Explain(lostPart(len(a.sources) > 0), a.ended))
	}
	var causes []trace.Unmeasured
	names := map[trace.Unmeasured][]string{}
	for _, gap := range a.gaps {
		if err := a.whyMissing(gap, exporter); err != nil {
			cause := driver.Explain(lo.Ternary(a.sources[gap.Column] != "", "some samples of ", ""), err)
			causes, names[cause] = append(causes, cause), append(names[cause], gap.Name)
		}
	}
	for _, cause := range lo.Uniq(causes) {
		cause.What += strings.Join(lo.Uniq(names[cause]), ", ")
		list = append(list, cause)
	}
	return list
}

// whyMissing is nil for a gap that the exporter has filled.
func (a *account) whyMissing(gap driver.Gap, exporter *dcgm.Exporter) error {
	switch f := slices.Index(workColumns[:], gap.Column); {
	case f < 0 || exporter == nil || !a.wantsExporter():
		return gap.Reason
	case a.silentZeros:
		return errSilentZeros
	default:
		return exporter.Why(exporterName(a.device), f, a.sources[gap.Column] != "")
	}
}

func lostPart(sampled bool) string {
	return lo.Ternary(sampled, "later GPU samples", driver.Everything)
}

// explainAll says each thing once, and names the cards unless it holds for all.
func explainAll(accounts []*account, exporter *dcgm.Exporter) (list []trace.Unmeasured) {
	cards := map[trace.Unmeasured][]string{}
	for _, a := range accounts {
		for _, u := range a.unmeasured(exporter) {
			if cards[u] == nil {
				list = append(list, u)
			}
			cards[u] = append(cards[u], a.device.UUID[:min(len(a.device.UUID), len("GPU-12345678"))])
		}
	}
	for i, u := range list {
		if len(cards[u]) < len(accounts) {
			list[i].What += " (" + strings.Join(cards[u], ", ") + ")"
		}
	}
	return list
}

const (
	fromExporter = "dcgm-exporter"
	// workingPct is so busy that some work must show.
	workingPct = 50
)

var errSilentZeros = driver.NewReason("the exporter gave only zeros while the card was busy", "restart it")

// workColumns are in the order of dcgm.Work.
var workColumns = [len(dcgm.Work{})]string{"sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct"}

func exporterName(device driver.Device) dcgm.Card {
	if i := device.Instance; i != nil {
		return dcgm.Card{UUID: i.Parent, GPUInstance: strconv.Itoa(i.GPUInstance)}
	}
	return dcgm.Card{UUID: device.UUID}
}

// wantsExporter is true of a card that has never had work figures from NVML.
// An exporter's, too, are for a whole GPU instance.
func (a *account) wantsExporter() bool {
	return !a.hasGPM && (a.device.Instance == nil || !a.device.Instance.HasSiblings)
}

// addExported puts the exporter's newest reading, if there is one, in a sample.
func (a *account) addExported(exporter *dcgm.Exporter, sample *driver.Sample) {
	row := &sample.Row
	if row.BusyPct == nil || *row.BusyPct < workingPct {
		a.busySince = sample.Monotonic
	}
	reading := exporter.Take(exporterName(a.device))
	if reading == nil {
		return
	}
	if reading.Work.IsZero() && a.busySince <= reading.From {
		a.silentZeros = true
		return
	}
	row.WorkSource, row.WorkIntervalNS = new(fromExporter), new(int64(sample.Monotonic-reading.From))
	for f, cell := range []**float64{&row.SMActivePct, &row.SMOccupancyPct, &row.TensorActivePct, &row.DRAMActivePct} {
		if *cell = reading.Work[f]; *cell != nil {
			a.sources[workColumns[f]] = fromExporter
		}
	}
}
