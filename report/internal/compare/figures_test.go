package compare_test

import (
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

func described(f *compare.Figure) string {
	if f == nil {
		return "no such figure"
	}
	text := f.Name
	for _, v := range f.Values {
		text += " " + units.Or(v.Number, f.Unit.Format)
	}
	return text
}

func example() *model.Report {
	return &model.Report{
		Steps: model.Steps{Duration: &model.Distribution{P99NS: 250e6},
			HostDuration: &model.Distribution{P99NS: 900e6},
			Phases:       map[string]*model.Phase{"gpu_wait": {SharePct: 40}},
			DevicePhases: map[string]*model.Phase{"forward": {SharePct: 33}},
			Readings:     map[string]*model.Reading{"gpu_lag_ns": {Mean: 4e6, Max: 8e6}},
			Eval:         model.Eval{DeviceDuration: &model.Distribution{P50NS: 31e6}},
		},
		GPUs: []model.GPU{
			{UUID: "GPU-a", PowerW: new(512.0), MemoryPeakBytes: new(int64(60 << 30))},
			{UUID: "GPU-b", MemoryPeakBytes: new(int64(0))},
		},
		Calls: []model.Call{
			{API: "cuMemcpy", Count: 500, P50NS: new(int64(1)), Estimated: true, CountLow: new(int64(400)),
				CountHigh: new(int64(1000))},
		},
		Spans:   []model.Span{{Name: "Block.inner", Count: 3, DeviceDuration: &model.Distribution{P50NS: 30e6}}},
		Metrics: []model.Metric{{Name: "loss", NotFinite: 1, Max: new(2.0)}},
	}
}

func TestAFigureIsFoundByAnyOfItsNames(t *testing.T) {
	t.Parallel()
	all := compare.FiguresOf(example())
	for name, want := range map[string]string{
		"step.p99":                              "step.p99 250 ms",
		"STEPS.duration.p99_ns":                 "step.p99 250 ms",
		"steps.phases.gpu-wait.share_pct":       "gpu_wait.share 40%",
		"host_step.p99":                         "host_step.p99 900 ms",
		"steps.host_duration.p99_ns":            "host_step.p99 900 ms",
		"device_forward.share":                  "device_forward.share 33%",
		"steps.device_phases.forward.share_pct": "device_forward.share 33%",
		"forward.share":                         "forward.share -",
		"device_comm.p50":                       "device_comm.p50 -",
		"steps.eval.device_duration.p50_ns":     "device_eval.p50 31.0 ms",
		"step.gpu_lag.mean":                     "step.gpu_lag.mean 4.00 ms",
		"steps.readings.gpu_lag_ns.max":         "step.gpu_lag.max 8.00 ms",
		"device_span.block.inner.p50":           "device_span.Block.inner.p50 30.0 ms",
		"device_span.never entered.p50":         "device_span.never entered.p50",
		"data.p50":                              "data.p50 -",
		"gpus.power_w":                          "gpu.power 512 W -",
		"gpu.memory_peak":                       "gpu.memory_peak 60.0 GiB 0 B",
		"host.cpus_used":                        "host.cpus_used",
		"span.block.inner.count":                "span.Block.inner.count 3",
		"span.never entered.p99":                "span.never entered.p99",
		"metric.loss.max":                       "metric.loss.max -",
		"device.step.compute":                   "device.step.compute -",
		"findings":                              "findings",
		"step.p98":                              "no such figure",
		"span.count":                            "no such figure",
		"":                                      "no such figure",
	} {
		if got := described(all.Find(name)); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}

func TestEachListedNameFindsItsOwnFigure(t *testing.T) {
	t.Parallel()
	all := compare.FiguresOf(example())
	for _, f := range all {
		if found := all.Find(f.Name); found != f {
			t.Errorf("%s, in %q, finds %s", f.Name, f.Unit, described(found))
		}
	}
}

func TestOnlyWhatIsScaledUpIsAnEstimate(t *testing.T) {
	t.Parallel()
	all := compare.FiguresOf(example())
	if count := all.Find("call.cuMemcpy.count"); !count.Estimated || count.Low != 0.8 || count.High != 2 {
		t.Errorf("the count is %+v", count)
	}
	if p50 := all.Find("call.cuMemcpy.p50"); p50.Estimated {
		t.Errorf("the latency is %+v", p50)
	}
}

func TestQuantitiesAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	const refused = -1
	for unit, cases := range map[compare.Unit]map[string]float64{
		compare.Nanoseconds: {"0": 0, "1.5 MS": 1.5e6, "2 minutes": 120e9, "1m30s": 90e9, "250": refused,
			"0,25s": refused, "1e400s": refused},
		compare.Percent: {"40": 40, "0.4%": 0.4, "0.4": refused, "-4%": refused},
		"bytes":         {"1,500kB": 1.5e6, "2 GiB": 2 << 30, "2": refused},
		"bytes_per_s":   {"8GB/s": 8e9, "8gb/s": 8e9, "8Gb/s": 1e9, "8 gbps": 1e9},
		"j":             {"2kWh": 7.2e6},
		"":              {"40k": 40e3, "-2.5": -2.5, "NaN": refused, "": refused},
	} {
		for text, want := range cases {
			got, err := unit.Parse(text, false)
			if err != nil {
				got = refused
			}
			if got != want {
				t.Errorf("%q in %q is %v, want %v", text, unit, got, want)
			}
		}
	}
}

func TestAPlainNumberHasNoExponent(t *testing.T) {
	t.Parallel()
	for x, want := range map[float64]string{0: "0", 2.25: "2.25", 9999: "9999", 9999.6: "10.0k", 41_234: "41.2k"} {
		if got := compare.Unit("").Format(x); got != want {
			t.Errorf("%v is written %q, want %q", x, got, want)
		}
	}
}
