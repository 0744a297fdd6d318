package rundir

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/table"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var (
	epoch  = time.Date(2026, 1, 1, 0, 0, 0, 123456000, time.UTC)
	origin = trace.Origin{RunID: "5f0c2a9e7b41", Host: "node17"}
)

func manifestOf(recorder string) trace.Manifest {
	return trace.Manifest{FormatVersion: trace.FormatVersion, RunID: origin.RunID, Host: origin.Host, Recorder: recorder}
}

// usePolicy makes every table of new writers follow p.
func usePolicy(t testing.TB, p table.Policy) {
	usual := tables
	t.Cleanup(func() { tables = usual })
	tables = slices.Clone(tables)
	for i := range tables {
		p.GivesWay = tables[i].GivesWay
		tables[i].Policy = p
	}
}

// training makes the rows of a job whose every figure is noisy.
type training struct {
	ranks  int
	period time.Duration
	step   int64
	random *rand.Rand
}

func newTraining(ranks int, period time.Duration) *training {
	return &training{ranks: ranks, period: period, random: rand.New(rand.NewPCG(1, 2))}
}

func (j *training) now() time.Time { return epoch.Add(time.Duration(j.step) * j.period) }

func (j *training) around(value float64) int64 {
	return int64(value * math.Exp(j.random.NormFloat64()/5))
}

// next makes n steps of each rank: a steps row, 8 spans and 4 calls rows each,
// and a gpu row for each second.
func (j *training) next(n int) (rows trace.Rows) {
	for range n {
		for rank := range int32(j.ranks) {
			j.addStep(&rows, trace.Process{Origin: origin, PID: 4000 + rank, Rank: &rank})
			if time.Duration(j.step)*j.period%time.Second < j.period {
				percent := func() *float64 { return new(100 * j.random.Float64()) }
				rows.GPU = append(rows.GPU, trace.GPU{
					Origin: origin, Time: j.now(), IntervalNS: j.around(1e9), UUID: "GPU-" + string('a'+rank), Name: new("NVIDIA H100"),
					BusyPct: percent(), SMActivePct: percent(), SMOccupancyPct: percent(), TensorActivePct: percent(), DRAMActivePct: percent(),
					PowerW: percent(), PowerLimitW: new(700.0), MemoryUsedBytes: new(int64(60 << 30)), MemoryTotalBytes: new(int64(80 << 30)),
				})
			}
		}
		j.step++
	}
	return rows
}

func (j *training) addStep(rows *trace.Rows, process trace.Process) {
	start := j.now().Add(time.Duration(j.around(float64(j.period) / 10))).Truncate(time.Microsecond)
	step := trace.Step{
		Process: process, Kind: trace.Train, Step: j.step, Start: start, BackwardCalls: 1, Synchronized: new(true),
		ProbeCostNS: new(j.around(40e3)), SamplingCostNS: new(j.around(20e3)),
	}
	totals := map[string]int64{}
	for _, phase := range []string{"other", "data", "forward", "gpu_wait", "forward", "backward", "other", "optimizer"} {
		ns := j.around(float64(j.period) / 8)
		rows.Spans = append(rows.Spans, trace.Span{
			Process: process, Start: start.Add(time.Duration(step.DurationNS)).Truncate(time.Microsecond), DurationNS: ns,
			Name: phase, Kind: "phase", StepKind: &step.Kind, Step: &step.Step,
		})
		totals[phase] += ns
		step.DurationNS += ns
	}
	step.DataNS, step.ForwardNS, step.BackwardNS = new(totals["data"]), new(totals["forward"]), new(totals["backward"])
	step.OptimizerNS, step.GPUWaitNS, step.OtherNS = new(totals["optimizer"]), new(totals["gpu_wait"]), new(totals["other"])
	rows.Steps = append(rows.Steps, step)

	for _, phase := range []string{"forward", "backward", "optimizer", "other"} {
		call := trace.Call{
			Process: process, Start: start, API: "cuLaunchKernel", Kind: "launch", StepKind: &step.Kind, Step: &step.Step, Phase: &phase,
			Count: j.around(50), Coverage: j.random.Float64(),
		}
		if phase == "other" {
			call.API, call.Kind, call.Count, call.Coverage, call.Bytes, call.Direction = "cuMemcpyDtoHAsync", "copy", 1, 1, new(int64(4)), new("dtoh")
		}
		for range call.Count {
			ns := j.around(5000)
			call.TotalNS += ns
			bucket := int64(math.Exp2(math.Round(16*math.Log2(float64(ns))) / 16))
			at, found := slices.BinarySearch(call.LatencyNS, bucket)
			if !found {
				call.LatencyNS, call.LatencyCount = slices.Insert(call.LatencyNS, at, bucket), slices.Insert(call.LatencyCount, at, 0)
			}
			call.LatencyCount[at]++
		}
		rows.Calls = append(rows.Calls, call)
	}
}

func appendRows(all *trace.Rows, rows trace.Rows) {
	all.Steps, all.Spans, all.Calls = append(all.Steps, rows.Steps...), append(all.Spans, rows.Spans...), append(all.Calls, rows.Calls...)
	all.Windows, all.GPU = append(all.Windows, rows.Windows...), append(all.GPU, rows.GPU...)
	all.Host, all.Ports = append(all.Host, rows.Host...), append(all.Ports, rows.Ports...)
	all.Metrics = append(all.Metrics, rows.Metrics...)
}

type failer interface {
	Helper()
	Fatal(args ...any)
}

func readRun(t failer, dir string) (all trace.Rows, manifests []trace.Manifest) {
	t.Helper()
	run, err := trace.Open(dir)
	must(t, err)
	if damaged := run.Scan(func(rows trace.Rows) { appendRows(&all, rows) }); damaged != nil {
		t.Fatal(damaged)
	}
	return all, run.Manifests
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
