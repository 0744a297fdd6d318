package follow

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Collector gives runs to Prometheus. It describes nothing ahead of time, since what is not measured is absent.
type Collector func() []*View

// Describe is for prometheus.Collector.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect is for prometheus.Collector.
func (views Collector) Collect(out chan<- prometheus.Metric) {
	for _, v := range views() {
		id := ptr.Deref(v.RunID, "")
		e := emitter{out: out}.with("job", id, "run_id", id, "jobid", "", "cluster", "")
		// Prometheus renames a scraped label called job. The other two are what jobstats's series have.
		if s := v.Job.Scheduled; s != nil {
			e = e.with("job", s.ID, "jobid", s.ID, "cluster", ptr.Deref(s.Cluster, ""))
		}
		e.run(v)
		e.steps(v)
		e.cards(v)
		e.hosts(v)
	}
}

// WriteMetrics gives one run in Prometheus's text format.
func WriteMetrics(w io.Writer, v *View) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(Collector(func() []*View { return []*View{v} }))
	families, err := registry.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}

type emitter struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

// with takes names and values in turn.
func (e emitter) with(pairs ...string) emitter {
	labels := lo.Assign(e.labels)
	for pair := range slices.Chunk(pairs, 2) {
		labels[pair[0]] = strings.ToValidUTF8(pair[1], "?")
	}
	return emitter{e.out, labels}
}

func (e emitter) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("gpuprof_"+name, help, nil, e.labels)
}

func (e emitter) value(name, help string, kind prometheus.ValueType, value *float64, factor float64) {
	if value != nil {
		e.out <- prometheus.MustNewConstMetric(e.describe(name, help), kind, *value*factor)
	}
}

func (e emitter) gauge(name, help string, value *float64) {
	e.value(name, help, prometheus.GaugeValue, value, 1)
}

func (e emitter) ratio(name, help string, pct *float64) {
	e.value(name, help, prometheus.GaugeValue, pct, 0.01)
}

func (e emitter) summary(name, help string, count int64, sumNS float64, p50NS, p99NS int64) {
	quantiles := map[float64]float64{0.5: float64(p50NS) / 1e9, 0.99: float64(p99NS) / 1e9}
	e.out <- prometheus.MustNewConstSummary(e.describe(name, help), uint64(max(count, 0)), sumNS/1e9, quantiles)
}

func (e emitter) total(name, help string, t model.Total) {
	e.summary(name, help, t.Count, t.SumNS, t.P50NS, t.P99NS)
}

func (e emitter) run(v *View) {
	e.with("state", string(v.State), "simulated", fmt.Sprint(v.Simulated), "user", ptr.Deref(v.Job.User, "")).gauge("run_info",
		"A run, and whether it is live, stale or finished.", new(1.0))
	for _, r := range v.Open {
		e.with("host", r.Host, "recorder", r.Name).gauge("recorder_age_seconds",
			"Time since a recorder that has not closed last wrote.", new(r.Age.Seconds()))
	}
	// A rank may die once for each restart, and Prometheus refuses a series that comes twice.
	for _, f := range lo.UniqBy(v.Findings, func(f model.Finding) string { return f.ID + " " + rankLabel(f.Rank) }) {
		e.with("id", f.ID, "rank", rankLabel(f.Rank)).gauge("finding", "Something that limits the job.", new(1.0))
	}
	for _, c := range v.Calls {
		if c.P50NS != nil {
			e.with("api", c.API).summary("call_duration_seconds",
				"Host latency of a CUDA or NCCL function, scaled up where it is sampled.",
				c.Count, float64(c.TotalNS), *c.P50NS, *c.P99NS)
		}
	}
}

func (e emitter) steps(v *View) {
	// A container that is started again has the same pids. The later process takes over the series.
	latest := map[[3]string]*model.Rank{}
	for i, r := range v.Ranks {
		id := [3]string{rankLabel(r.Rank), r.Host, fmt.Sprint(r.PID)}
		if latest[id] == nil || r.StartedAt.After(latest[id].StartedAt) {
			latest[id] = &v.Ranks[i]
		}
	}
	for id, r := range latest {
		own := e.with("rank", id[0], "host", id[1], "pid", id[2])
		own.value("step_completed_total", "Training steps, warm-up included.", prometheus.CounterValue, stats.Float(&r.Steps), 1)
		if r.Memory != nil {
			own.allocator(r.Memory, v.State != Finished)
		}
		// A lone step is all warm-up, and will be taken back.
		if r.Steps > 1 {
			own.stepTimes(r)
			own.readings(r)
		}
	}
}

func (e emitter) stepTimes(r *model.Rank) {
	if d := r.Duration; d != nil {
		e.with("basis", string(r.Basis)).gauge("step_info",
			"What step time means. The basis device is the GPU's clock.", new(1.0))
		e.summary("step_duration_seconds", "Time of the steady steps so far, on the GPU's clock where there is one.",
			r.Timed, float64(d.MeanNS)*float64(r.Timed), d.P50NS, d.P99NS)
		e.total("step_host_duration_seconds", "Host time of the steady steps so far.", r.HostSteps)
	}
	for name, p := range r.Phases {
		e.with("phase", name).total("step_phase_duration_seconds",
			"Host time in a phase of the steady steps so far.", p)
	}
	for name, p := range r.DevicePhases {
		e.with("phase", name).total("step_device_phase_duration_seconds",
			"Time on the GPU's clock in a phase of the sampled steps so far.", p)
	}
}

// readings are summaries with no quantiles, which suit a level and a count alike.
func (e emitter) readings(r *model.Rank) {
	for column, sum := range r.Readings {
		name, factor := units.TimeIn(column, "seconds", time.Second)
		described := e.describe("step_"+name, "The column "+column+" of the training steps so far.")
		e.out <- prometheus.MustNewConstSummary(described, uint64(max(sum.Count, 0)), sum.Total*factor, nil)
	}
}

func (e emitter) allocator(m *model.Allocator, isRunning bool) {
	gauge := func(name, help string, bytes *int64) { e.gauge("allocator_"+name+"_bytes", help, stats.Float(bytes)) }
	gauge("peak_allocated", "The most GPU memory that live tensors have held.", m.PeakAllocatedBytes)
	gauge("peak_reserved", "The most GPU memory that the allocator has held.", m.PeakReservedBytes)
	gauge("headroom", "How much higher the peak could have been.", m.HeadroomBytes)
	if isRunning {
		gauge("allocated", "GPU memory in live tensors, at the end of the latest step.", m.AllocatedBytes)
		gauge("reserved", "GPU memory that the allocator held then.", m.ReservedBytes)
	}
}

func (e emitter) cards(v *View) {
	for i, g := range v.Gauges() {
		own := e.with("uuid", g.UUID, "host", g.Host, "rank", "")
		if len(g.Ranks) == 1 {
			own = own.with("rank", rankLabel(&g.Ranks[0]))
		}
		own.ratio("gpu_mean_busy_ratio", "Busy, as the report has it.", v.GPUs[i].BusyPct)
		own.ratio("gpu_mean_sm_active_ratio", "SM activity, as the report has it.", v.GPUs[i].SMActivePct)
		if _, recent := v.Cards[Card{Host: g.Host, UUID: g.UUID}]; !recent || v.State == Finished {
			continue
		}
		own.ratio("gpu_busy_ratio", "Share of time in which any kernel ran.", g.BusyPct)
		own.ratio("gpu_sm_active_ratio", "Share of time in which an SM had work, as the mean over SMs.", g.SMActivePct)
		own.ratio("gpu_sm_occupancy_ratio", "Share of warp slots in use.", g.SMOccupancyPct)
		own.ratio("gpu_tensor_active_ratio", "Share of time in which tensor cores worked.", g.TensorActivePct)
		own.ratio("gpu_dram_active_ratio", "Share of time in which memory was read or written.", g.DRAMActivePct)
		own.gauge("gpu_power_watts", "Power drawn.", g.PowerW)
		own.gauge("gpu_power_limit_watts", "Enforced power limit.", g.PowerLimitW)
		own.gauge("gpu_memory_used_bytes", "Memory in use.", stats.Float(g.MemoryBytes))
		own.gauge("gpu_temperature_celsius", "Temperature.", g.TemperatureC)
	}
}

func (e emitter) hosts(v *View) {
	for _, h := range v.Hosts {
		own := e.with("host", h.Host)
		own.value("cpu_seconds_total", "CPU time of the job's processes.", prometheus.CounterValue, stats.Float(h.CPUNS), 1e-9)
		own.gauge("memory_peak_bytes", "The most that the job's processes have had resident.",
			stats.Float(h.RSSPeakBytes))
		own.gauge("host_memory_peak_bytes", "The most memory that the job has had, with a shared page counted once.",
			stats.Float(h.MemoryPeakBytes))
	}
}

// rankLabel is empty for an unknown rank, which Prometheus takes as no label.
func rankLabel(rank *int32) string { return lo.Ternary(rank == nil, "", units.Or(rank, units.Plain)) }
