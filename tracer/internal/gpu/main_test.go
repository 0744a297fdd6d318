//go:build linux

package gpu

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const jobPID = 4242

var origin = trace.Origin{RunID: "run", Host: "node"}

var mapsCUDA = tree.Change{Kind: tree.Mapped, PID: jobPID, Mapping: tree.Mapping{Path: tree.CUDALibrary}}

// TestMain lets the test binary stand in for the sampler process.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		conn, err := wire.Open(os.Stdin)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		wire.Serve(conn)
		os.Exit(0)
	}
	os.Exit(m.Run())
}

// serveWith returns the argv of a sampler process that loads NVML from dir.
func serveWith(env []string, dir string) []string {
	return slices.Concat([]string{"env", "LD_LIBRARY_PATH=" + dir}, env, []string{os.Args[0], "serve"})
}

func options(command []string) Options {
	opts := Options{Origin: origin, Epoch: time.Now().Add(-driver.Now()), Interval: shortestInterval}
	if command != nil {
		opts.Start = wire.Command(command...)
	}
	return opts
}

func testLimits() limits {
	l := defaultLimits
	l.scrapeEvery, l.inContainer = 50*time.Millisecond, func() bool { return false }
	return l
}

// startJob samples a job of one process.
func startJob(t *testing.T, command []string, environ ...string) *Sampler {
	return startWith(t, options(command), testLimits(), environ...)
}

func startWith(t *testing.T, opts Options, l limits, environ ...string) *Sampler {
	t.Helper()
	s, err := start(opts, l)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	s.Change(tree.Change{Kind: tree.Identified, PID: jobPID, Environ: environ})
	return s
}

func ourCard() tracertest.Card {
	return tracertest.Card{
		UUID: "GPU-ours", Name: "Stand-in H100",
		BusyPct: 92, MemoryBusyPct: 38, SMActivePct: 69, SMOccupancyPct: 31.5, TensorActivePct: 44, DRAMActivePct: 27,
		PowerW: 512.5, PowerLimitW: 650, MemoryUsedBytes: 30 << 30, MemoryTotalBytes: 80 << 30,
		TemperatureC: 61, MemoryTemperatureC: 72, SMClockMHz: 1755, ClockReasons: 0x1 | 0x4 | 0x40,
		ECCCorrected: 900, ECCUncorrected: 5, RemappedRows: 2, PCIeReplays: 40,
		PCIeTXMiBPerS: 100, PCIeRXMiBPerS: 2000, NVLinkTXMiBPerS: 30_000, NVLinkRXMiBPerS: 40_000,
	}
}

type columns = map[string]any

var work = workColumns[:]

// ourFigures is a sample of ourCard, less the columns that start with any of less.
func ourFigures(less ...string) columns {
	all := columns{
		"busy_pct": 92.0, "memory_busy_pct": 38.0,
		"sm_active_pct": 69.0, "sm_occupancy_pct": 31.5, "tensor_active_pct": 44.0, "dram_active_pct": 27.0,
		"power_w": 512.5, "power_limit_w": 650.0, "energy_j": 512.5, "memory_used_bytes": int64(30 << 30), "memory_total_bytes": int64(80 << 30),
		"temperature_c": 61.0, "memory_temperature_c": 72.0, "sm_clock_mhz": 1755.0, "throttle_reasons": "power_cap,hw_thermal",
		"xids": "", "ecc_corrected": int64(0), "ecc_uncorrected": int64(0), "remapped_rows": int64(2), "remap_state": "none", "pcie_replays": int64(0),
		"pcie_tx_bytes_per_s": 100.0 * (1 << 20), "pcie_rx_bytes_per_s": 2000.0 * (1 << 20),
		"nvlink_tx_bytes_per_s": 30_000.0 * (1 << 20), "nvlink_rx_bytes_per_s": 40_000.0 * (1 << 20),
	}
	maps.DeleteFunc(all, func(column string, _ any) bool {
		return slices.ContainsFunc(less, func(prefix string) bool { return strings.HasPrefix(column, prefix) })
	})
	return all
}

// figures returns those of a row that NVML gave, with energy as a rate.
func figures(row trace.GPU) columns {
	found := columns{}
	for field, value := range reflect.ValueOf(row).Fields() {
		if column, _, _ := strings.Cut(field.Tag.Get("parquet"), ","); value.Kind() == reflect.Pointer && !value.IsNil() {
			found[column] = value.Elem().Interface()
		}
	}
	for _, column := range []string{"name", "work_source", "work_interval_ns", "other_processes"} {
		delete(found, column)
	}
	if row.EnergyJ != nil {
		found["energy_j"] = *row.EnergyJ / time.Duration(row.IntervalNS).Seconds()
	}
	return found
}

func differences(got, want columns) (list []string) {
	all := maps.Clone(got)
	maps.Copy(all, want)
	for column := range all {
		x, gotNumber := got[column].(float64)
		y, wantNumber := want[column].(float64)
		fromCounter := column == "energy_j" || strings.HasPrefix(column, "nvlink")
		if got[column] != want[column] && (!fromCounter || !gotNumber || !wantNumber || math.Abs(x/y-1) > 0.05) {
			list = append(list, fmt.Sprintf("%s is %v, not %v", column, got[column], want[column]))
		}
	}
	return list
}

// awaitFigures allows many rows, since a busy machine can bend a rate that comes from a counter.
func awaitFigures(t *testing.T, s *Sampler, want columns) (row trace.GPU) {
	t.Helper()
	for range 100 {
		if row = awaitRows(t, s, 1)[0]; differences(figures(row), want) == nil {
			return row
		}
	}
	t.Errorf("%s: %q", row.UUID, differences(figures(row), want))
	return row
}

func pidFile(t *testing.T, pids string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pids")
	if err := os.WriteFile(path, []byte(pids), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func eventually(t *testing.T, s *Sampler, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("no %s; status %+v", what, manifestOf(s))
		}
	}
}

func awaitRows(t *testing.T, s *Sampler, count int) (rows []trace.GPU) {
	t.Helper()
	eventually(t, s, "rows", func() bool {
		rows = append(rows, s.Take()...)
		return len(rows) >= count
	})
	return rows
}

// awaitReason waits for a reason, which must then be the only one.
func awaitReason(t *testing.T, s *Sampler, what, why string) {
	t.Helper()
	var list []trace.Unmeasured
	eventually(t, s, "reason "+why, func() bool {
		list = manifestOf(s).Unmeasured
		return slices.ContainsFunc(list, func(u trace.Unmeasured) bool { return strings.Contains(u.Why, why) })
	})
	if len(list) != 1 || list[0].What != what || list[0].Remedy == "" {
		t.Errorf("unmeasured = %+v, want only %q, with a remedy", list, what)
	}
}

func manifestOf(s *Sampler) trace.Manifest {
	m := trace.Manifest{Sources: map[string]string{}, Losses: map[string]int64{}}
	s.Describe(&m)
	return m
}
