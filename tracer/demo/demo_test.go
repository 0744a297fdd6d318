package demo

import (
	"context"
	"encoding/json"
	"go/parser"
	"go/token"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run is a run as read back from its directory.
type run struct {
	trace.Rows
	trace.Manifest
	dir string
}

func simulate(ctx context.Context, t *testing.T, opts Options) run {
	t.Helper()
	opts.Dir = t.TempDir()
	must(t, Run(ctx, opts))
	opened, err := trace.Open(opts.Dir)
	must(t, err)
	r := run{Manifest: opened.Manifests[0], dir: opts.Dir}
	damaged := opened.Scan(func(rows trace.Rows) {
		r.Steps, r.Spans, r.Calls = append(r.Steps, rows.Steps...), append(r.Spans, rows.Spans...), append(r.Calls, rows.Calls...)
		r.Windows, r.GPU = append(r.Windows, rows.Windows...), append(r.GPU, rows.GPU...)
		r.Rows.Host, r.Ports = append(r.Rows.Host, rows.Host...), append(r.Ports, rows.Ports...)
		r.Kernels = append(r.Kernels, rows.Kernels...)
	})
	if len(damaged) > 0 || !r.Closed || r.Losses["rows_not_written"] != 0 {
		t.Fatalf("the run is not whole: %v, %+v", damaged, r.Manifest)
	}
	return r
}

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*want) {
		t.Errorf("%s is %v, want %v within %v%%", what, got, want, 100*tolerance)
	}
}

func TestEveryScenarioKeepsItsBooksAndShowsItsCause(t *testing.T) {
	for _, scenario := range Scenarios() {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			r := simulate(t.Context(), t, Options{Scenario: scenario, Duration: time.Minute})
			checkSteps(t, r)
			checkCalls(t, r)
			checkSamples(t, r)
			checkCauses(t, r, scenario)
			checkDeviceSteps(t, r)
			checkClockAgainstCapture(t, r)
			checkClockAgainstSamples(t, r, scenario)
		})
	}
}

func checkSteps(t *testing.T, r run) {
	var kinds [4]struct{ train, eval int }
	for _, step := range r.Steps {
		var sum int64
		for _, phase := range step.Phases() {
			if phase.NS != nil {
				sum += *phase.NS
			}
		}
		if sum != step.DurationNS || !*step.Synchronized || step.ProbeCostNS != nil || step.SamplingCostNS != nil {
			t.Fatalf("the phases add up to %d in %+v", sum, step)
		}
		if long := step.Kind == trace.Train && step.Step == 0; long != (step.GPUBusyPct != nil) {
			t.Fatalf("only the first step is long enough to hold a sample: %s", asJSON(t, step))
		}
		if step.Kind == trace.Train {
			kinds[*step.Rank].train++
		} else {
			kinds[*step.Rank].eval++
		}
	}
	for rank, n := range kinds {
		if n.train < 100 || n.eval < 6 || math.Abs(float64(n.train-kinds[0].train)) > 1 {
			t.Errorf("rank %d has %+v rows and rank 0 has %+v", rank, n, kinds[0])
		}
	}
}

// checkDeviceSteps includes the last steps, whose readings come only at exit.
func checkDeviceSteps(t *testing.T, r run) {
	for _, step := range r.Steps {
		var sum int64
		for _, phase := range step.DevicePhases() {
			if phase.NS != nil {
				sum += *phase.NS
			}
		}
		if step.DeviceDurationNS == nil || sum != *step.DeviceDurationNS || step.GPULagNS == nil ||
			(step.DeviceCommNS != nil) != (step.Kind == trace.Train) {
			t.Fatalf("the phases on the GPU's clock add up to %d in %s", sum, asJSON(t, step))
		}
	}
}

// checkClockAgainstCapture wants each phase to end on the GPU's clock when its last kernel does.
func checkClockAgainstCapture(t *testing.T, r run) {
	type place struct {
		pid  int32
		step int64
		name string
	}
	ends := map[place]time.Time{}
	for _, k := range r.Kernels {
		at := place{k.PID, *k.Step, trace.DevicePrefix + k.Phase}
		if k.Collective != nil {
			at.name = trace.DevicePrefix + "comm"
		}
		if end := k.Start.Add(time.Duration(k.DurationNS)); k.Kind == "kernel" && end.After(ends[at]) {
			ends[at] = end
		}
	}
	compared := 0
	for _, s := range r.Spans {
		want, isCaptured := ends[place{s.PID, *s.Step, s.Name}]
		if !isCaptured || s.StepKind == nil || *s.StepKind != trace.Train {
			continue
		}
		compared++
		// An idle card also waits for the host's last call before the mark.
		if off := s.Start.Add(time.Duration(s.DurationNS)).Sub(want); off.Abs() > 100*time.Microsecond {
			t.Errorf("rank %d's %s ends %v after its last kernel in step %d", *s.Rank, s.Name, off, *s.Step)
		}
	}
	if ranks, steps, phases := 4, 3, 4; compared != ranks*steps*phases {
		t.Errorf("compared %d phases", compared)
	}
}

// checkClockAgainstSamples wants a card to be busy for the phases that launch kernels, less their copies and gaps.
func checkClockAgainstSamples(t *testing.T, r run, scenario string) {
	from, to := r.StartedAt.Add(10*time.Second), r.StartedAt.Add(58*time.Second)
	for rank, card := range r.GPUs {
		var busy, launching float64
		for _, s := range r.GPU {
			if s.UUID == card.UUID && s.Time.After(from) && !s.Time.After(to) {
				busy += *s.BusyPct / 100
			}
		}
		for _, s := range r.Spans {
			if s.Kind == trace.DevicePhaseSpan && int(*s.Rank) == rank && s.Start.After(from) && s.Start.Before(to) &&
				s.Name != "device_data" && s.Name != "device_other" {
				launching += time.Duration(s.DurationNS).Seconds()
			}
		}
		want := 0.97
		if scenario == "straggler" && rank == 2 {
			want = 0.49 // Its host launches kernels half as fast as the card runs them.
		}
		wantNear(t, "the busy share of "+card.UUID+"'s phases", busy/launching, want, 0.03)
	}
}

func checkCalls(t *testing.T, r run) {
	var seen, inWindows, reduced, trained int64
	var estimate, windowsEstimate float64
	for _, call := range r.Calls {
		var count, total int64
		for i, latency := range call.LatencyNS {
			count, total = count+call.LatencyCount[i], total+latency*call.LatencyCount[i]
		}
		if count != call.Count || math.Abs(float64(total)/float64(call.TotalNS)-1) > 1.0/32 {
			t.Fatalf("the histogram does not match %+v", call)
		}
		switch {
		case call.API == "cuLaunchKernel":
			seen, estimate = seen+call.Count, estimate+float64(call.Count)/call.Coverage
		case call.API == "ncclAllReduce" && call.Step != nil:
			if reduced += *call.Bytes; *call.Phase != "backward" || *call.CommRank != *call.Rank || *call.CommSize != 4 {
				t.Fatalf("a misplaced all-reduce: %+v", call)
			}
		}
	}
	for _, window := range r.Windows {
		inWindows, windowsEstimate = inWindows+window.Count, windowsEstimate+window.EstimatedCount
	}
	for _, step := range r.Steps {
		trained += int64(step.BackwardCalls)
	}
	if seen != inWindows || reduced != trained*200<<20 {
		t.Errorf("%d launches but %d in windows; %d bytes reduced in %d steps", seen, inWindows, reduced, trained)
	}
	wantNear(t, "the launches in calls", estimate, windowsEstimate, 1e-9)
	const launchesPerStep = 904
	wantNear(t, "the estimated launches", estimate, float64(trained*launchesPerStep), 0.3)
}

func checkSamples(t *testing.T, r run) {
	if len(r.GPU) != 4*60 || len(r.Rows.Host) != 60 || len(r.Ports) != 60 {
		t.Fatalf("%d, %d and %d samples in a minute", len(r.GPU), len(r.Rows.Host), len(r.Ports))
	}
	for _, s := range r.GPU {
		ordered := slices.IsSorted([]float64{0, *s.TensorActivePct, *s.SMActivePct, *s.BusyPct, 100})
		if !ordered || *s.PowerW < 100 || *s.PowerW > *s.PowerLimitW || *s.EnergyJ != *s.PowerW*float64(s.IntervalNS)/1e9 || *s.MemoryUsedBytes > *s.MemoryTotalBytes {
			t.Fatalf("no card could give %s", asJSON(t, s))
		}
	}
	var cpu int64
	for _, s := range r.Rows.Host {
		cpu += *s.CPUNS
	}
	if cpu != r.Exit.CPUNS {
		t.Errorf("the samples have %d ns of CPU time and the exit %d", cpu, r.Exit.CPUNS)
	}
}

func checkCauses(t *testing.T, r run, scenario string) {
	host := r.Rows.Host[len(r.Rows.Host)-1]
	if starved := *host.RunQueueWaitNS > *host.CPUNS/10; starved != (scenario == "input-bound") {
		t.Errorf("%s: the host has %s", scenario, asJSON(t, host))
	}
	for _, s := range r.GPU[len(r.GPU)-4:] {
		want := scenario == "throttled" && s.UUID == r.GPUs[2].UUID
		if (*s.ThrottleReasons == "sw_thermal") != want || (*s.TemperatureC > 80) != want || (*s.SMClockMHz < 1500) != want {
			t.Errorf("%s: a card has %s", scenario, asJSON(t, s))
		}
	}
}

// A column that is added to the format must be added to the model.
func TestSamplesHaveEveryColumn(t *testing.T) {
	r := simulate(t.Context(), t, Options{Scenario: "healthy", Duration: shortest})
	withoutAQuota := []string{"CPUCgroup", "CPUQuota", "CPUThrottledNS"}
	for _, row := range []any{r.GPU[0], r.Rows.Host[0], r.Ports[0]} {
		for field, value := range reflect.ValueOf(row).Fields() {
			if value.Kind() == reflect.Pointer && value.IsNil() && !slices.Contains(withoutAQuota, field.Name) {
				t.Errorf("%T has no %s", row, field.Name)
			}
		}
	}
}

func TestEverythingSaysThatItIsSimulated(t *testing.T) {
	r := simulate(t.Context(), t, Options{Scenario: "healthy", Duration: shortest})
	said := []string{r.RunID, r.Manifest.Host, *r.GPU[0].Name, r.GPU[0].UUID, *r.GPU[0].WorkSource, r.GPUs[0].FoundBy, r.GPUs[0].Sources["busy_pct"], r.Sources["probes"]}
	for _, origin := range []trace.Origin{r.Steps[0].Origin, r.Spans[0].Origin, r.Calls[0].Origin, r.Windows[0].Origin, r.GPU[0].Origin, r.Rows.Host[0].Origin, r.Ports[0].Origin} {
		said = append(said, origin.RunID, origin.Host)
	}
	for i, text := range said {
		if !strings.Contains(strings.ToLower(text), "simulated") {
			t.Errorf("label %d is %q", i, text)
		}
	}
	if !r.Simulated || r.Overhead != (trace.Overhead{}) {
		t.Errorf("the manifest is %+v", r.Manifest)
	}
	for field := range reflect.TypeFor[trace.Rows]().Fields() {
		table := strings.ToLower(field.Name)
		data, err := os.ReadFile(filepath.Join(r.dir, table, layout.Segment(r.Recorder, 0)))
		must(t, err)
		file, err := parquet.OpenFile(strings.NewReader(string(data)), int64(len(data)))
		must(t, err)
		if mark, _ := file.Lookup(layout.SimulatedKey); mark != "true" {
			t.Errorf("the metadata of %s has %q", table, mark)
		}
	}
}

func asJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

func TestASeedFixesEveryRowLiveOrNot(t *testing.T) {
	const duration = 20 * time.Second
	rows := func(seed uint64, live bool) (text string) {
		// Each bubble's clock starts at the same time, and sleeping in it is free.
		tracertest.OnFakeClock(t, func(t *testing.T) {
			time.Sleep(time.Until(time.UnixMicro(time.Now().UnixMicro() | (1<<29 - 1) + 1))) // To a start that a run made at once can have.
			if !live {
				time.Sleep(duration)
			}
			r := simulate(t.Context(), t, Options{Scenario: "throttled", Duration: duration, Seed: seed, Live: live})
			if !r.UpdatedAt.Equal(time.Now()) {
				t.Errorf("the run ends at %v, and it is %v", r.UpdatedAt, time.Now())
			}
			slices.SortStableFunc(r.Calls, func(a, b trace.Call) int { return int(a.PID - b.PID) })
			text = strings.ReplaceAll(asJSON(t, r.Rows), r.RunID, "")
		})
		return text
	}
	first := rows(7, false)
	if rows(7, true) != first {
		t.Error("one seed gave two runs")
	}
	if rows(8, false) == first {
		t.Error("two seeds gave one run")
	}
}

func TestAStoppedRunIsCompleteAndSaysWhatItLacks(t *testing.T) {
	for after, trains := range map[time.Duration]bool{100 * time.Millisecond: false, 7600 * time.Millisecond: true} {
		tracertest.OnFakeClock(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), after)
			defer cancel()
			r := simulate(ctx, t, Options{Scenario: "healthy", Duration: time.Hour, Live: true})
			if wall := time.Duration(r.Exit.WallNS); wall > after || wall < after-time.Second || (len(r.Steps) > 0) != trains || (len(r.Unmeasured) == 0) != trains {
				t.Errorf("stopped after %v, it ran for %v with %d steps, and lacks %v", after, wall, len(r.Steps), r.Unmeasured)
			}
		})
	}
}

func TestALongRunAtOnceLosesNoRows(t *testing.T) {
	made := 0
	if testing.Short() {
		t.Skip("a long run is for `make test`")
	}
	r := simulate(t.Context(), t, Options{Scenario: "input-bound", Duration: 15 * time.Minute, OnRows: func(rows trace.Rows) { made += len(rows.Spans) }})
	if made == 0 || len(r.Spans) != made {
		t.Errorf("%d of %d spans are on disk", len(r.Spans), made)
	}
}

func TestOnlyTheDemoCommandImportsTheSimulator(t *testing.T) {
	const root = "../.."
	var importers []string
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == "tracer/demo" || path != "." && strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, path), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, imported := range file.Imports {
			if strings.Contains(imported.Path.Value, "/tracer/demo") {
				importers = append(importers, path)
			}
		}
		return nil
	}))
	if want := []string{"cmd/gpuprof/demo.go", "report/internal/reporttest/runs.go"}; !slices.Equal(importers, want) {
		t.Errorf("the simulator is imported by %q, want only %q", importers, want)
	}
}
