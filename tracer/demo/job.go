package demo

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	worldSize = 4
	// tick is how far advance moves the job.
	tick        = 250 * time.Millisecond
	sampleEvery = time.Second
	// source is how everything was measured.
	source = "simulated"
)

// job is a data-parallel training job on one node. It makes what the real sources make: events for the step builder,
// and samples. Its ranks are worked out a whole step at a time, ahead of now, and what they did is handed over as now
// passes it. Times are since its start. It reads no clock, so a seed fixes every figure.
type job struct {
	scenario scenario
	origin   trace.Origin
	start    time.Time
	seed     uint64
	random   *rand.Rand

	now    time.Duration
	steps  int
	node   node
	loader loader
	ranks  []*rank
	exit   *trace.Exit

	builder  *steps.Builder
	gpuUse   steps.GPUSamples
	captures []devicetime.Summary
	// before and after have the lengths of the steps on either side of the capture.
	before, after []int64
}

func startJob(chosen scenario, seed uint64, origin trace.Origin, start time.Time) *job {
	j := &job{scenario: chosen, origin: origin, start: start, seed: seed, builder: steps.NewBuilder(origin, start)}
	j.random = rand.New(rand.NewPCG(seed, 0))
	for number := range int32(worldSize) {
		j.ranks = append(j.ranks, newRank(j, number))
	}
	j.startUp()
	return j
}

// advance runs the job for a tick.
func (j *job) advance() trace.Rows {
	j.now += tick
	for slices.ContainsFunc(j.ranks, func(r *rank) bool { return min(r.now, r.card.free) < j.now }) {
		j.iterate()
	}
	var rows trace.Rows
	for _, r := range j.ranks {
		for ; len(r.events) > 0 && r.events[0].Time < int64(j.now); r.events = r.events[1:] {
			j.builder.Add(r.events[0])
		}
		rows.Windows = append(rows.Windows, r.takeWindow(j.now-tick))
	}
	j.builder.Add(event.Event{Kind: event.Tick, Time: int64(j.now)})
	if j.now%sampleEvery == 0 {
		for _, r := range j.ranks {
			rows.GPU = append(rows.GPU, r.card.sample(j.origin, j.start.Add(j.now), j.now-sampleEvery))
		}
		rows.Host, rows.Ports = []trace.Host{j.sampleHost()}, []trace.Port{j.samplePort()}
	}
	return j.withSteps(rows)
}

// end stops the job where it is.
func (j *job) end() trace.Rows {
	for _, r := range j.ranks {
		r.exit()
	}
	j.takeCPU(j.now % sampleEvery)
	j.exit = &trace.Exit{
		Code: new(0), WallNS: int64(j.now), CPUNS: int64(j.node.cpuSampled),
		MaxRSSBytes: int64(j.node.rss.total) / worldSize,
	}
	return j.withSteps(trace.Rows{})
}

// withSteps adds the rows of the step builder and of the capture, as a real recorder does.
func (j *job) withSteps(rows trace.Rows) trace.Rows {
	built := j.builder.Take()
	rows.Steps, rows.Spans, rows.Calls, rows.Peaks = built.Steps, built.Spans, built.Calls, built.Peaks
	// The builder releases the ranks' rows in any order, and a seed must fix it.
	slices.SortStableFunc(rows.Steps, func(a, b trace.Step) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.PID, b.PID))
	})
	slices.SortStableFunc(rows.Spans, func(a, b trace.Span) int { return cmp.Compare(a.PID, b.PID) })
	slices.SortStableFunc(rows.Peaks, func(a, b trace.Peak) int { return cmp.Compare(a.PID, b.PID) })
	for i := range rows.Steps {
		rows.Steps[i].WorldSize = new(int32(worldSize))
		j.noteStep(&rows.Steps[i])
	}
	j.readTraces(&rows)
	j.gpuUse.Attach(rows, func(pid int32) []string { return []string{j.ranks[pid-firstPID].card.uuid()} })
	return rows
}

// vary draws from a log-normal distribution around usual.
func (j *job) vary(usual time.Duration, spread float64) time.Duration {
	return scale(usual, math.Exp(spread*j.random.NormFloat64()))
}

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }

// manifest describes the job as of now.
func (j *job) manifest() trace.Manifest {
	m := trace.Manifest{
		FormatVersion: trace.FormatVersion, RunID: j.origin.RunID, Host: j.origin.Host, Recorder: j.origin.Host, Simulated: true,
		StartedAt: j.start, UpdatedAt: j.start.Add(j.now), Processes: processes, Exit: j.exit,
		Command: []string{"demo", "--scenario", j.scenario.name, "--seed", strconv.FormatUint(j.seed, 10)},
		Hardware: trace.Hardware{
			OS: new(source), Kernel: source, Arch: source, CPUModel: new(source), Sockets: new(1), NUMANodes: new(1),
			Cores: new(nodeCPUs), OnlineCPUs: new(nodeCPUs), CPUs: j.scenario.cpus, MemoryBytes: new(int64(nodeMemoryBytes)),
			Driver: new(source), Ports: []trace.RDMAPort{port},
		},
		Sources:    map[string]string{"processes": source, "probes": source, "gpu": source, "host": source},
		Unmeasured: []trace.Unmeasured{}, Ranks: []trace.Progress{},
		Losses: map[string]int64{}, Captures: []trace.Capture{},
	}
	for _, r := range j.ranks {
		allocated := max(int64(r.card.memory.total)-contextBytes, 0)
		m.DeviceMemory = append(m.DeviceMemory, trace.DeviceMemory{PID: r.PID, LiveBytes: &allocated, PeakBytes: &allocated})
		m.Hardware.Accelerators = append(m.Hardware.Accelerators, r.card.describe())
		m.GPUs = append(m.GPUs, trace.JobGPU{
			UUID: r.card.uuid(), FoundBy: source, PIDs: []int32{r.PID}, Ranks: []int32{*r.Rank},
			Shared: new(false), OtherPIDs: []int32{}, Sources: gpuSources,
		})
	}
	for _, p := range j.builder.Progress() {
		p.WorldSize = new(int32(worldSize))
		m.Ranks = append(m.Ranks, p.Progress)
	}
	slices.SortFunc(m.Ranks, func(a, b trace.Progress) int { return cmp.Compare(a.PID, b.PID) })
	j.describeCaptures(&m)
	if j.exit != nil && len(j.before) == 0 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "steps", What: "steps and phases",
			Why: "the simulated job was stopped before its first step", Remedy: "let it run for 5 s",
		})
	}
	return m
}

func (c *card) describe() trace.Accelerator {
	return trace.Accelerator{
		Vendor: "NVIDIA", Name: new(cardName), PCIAddress: new(fmt.Sprintf("0000:%d0:00.0", c.index+1)),
		NUMANode: new(0), NearestNIC: new(port.Device), Profiled: true,
		Index: new(c.index), UUID: new(c.uuid()), MemoryBytes: new(int64(cardMemoryBytes)), ComputeCapability: new("9.0"),
		PowerLimitW: new(powerLimitW), DefaultPowerLimitW: new(powerLimitW),
		MaxSMClockMHz: new(maxClockMHz), GPM: new(true), MIG: new(false),
		MIGInstances: []trace.MIGInstance{}, NVLinks: []trace.NVLink{{Peer: "switch", Links: 18}},
	}
}

// gpuSources names every figure of the gpu table, since a sample has them all.
var gpuSources = lo.FilterSliceToMap(parquet.SchemaOf(trace.GPU{}).Fields(),
	func(f parquet.Field) (column, from string, isFigure bool) {
		isLabel := slices.Contains([]string{"name", "work_source", "work_interval_ns"}, f.Name())
		return f.Name(), source, f.Optional() && !isLabel
	})
