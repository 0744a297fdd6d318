//go:build linux

package gpu

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const jobPID = 4242

var origin = trace.Origin{RunID: "run", Host: "node"}

// TestMain lets the test binary stand in for the sampler process.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		if err := Serve(os.Stdin, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	os.Exit(m.Run())
}

// serveWith returns the argv of a sampler process that loads NVML from dir.
func serveWith(env []string, dir string) []string {
	return slices.Concat([]string{"env", "LD_LIBRARY_PATH=" + dir}, env, []string{os.Args[0], "serve"})
}

func options(command []string) Options {
	return Options{Command: command, Origin: origin, Epoch: time.Now().Add(-monotonic()), Interval: shortestInterval}
}

// startJob samples a job of one process.
func startJob(t *testing.T, command []string, environ ...string) *Sampler {
	s := Start(options(command))
	t.Cleanup(s.Close)
	s.AddProcess(jobPID, environ)
	return s
}

func ourCard() tracertest.Card {
	return tracertest.Card{
		UUID: "GPU-ours", Name: "Stand-in H100",
		BusyPct: 92, SMActivePct: 69, SMOccupancyPct: 31.5, TensorActivePct: 44, DRAMActivePct: 27,
		PowerW: 512.5, PowerLimitW: 650, MemoryUsedBytes: 30 << 30, MemoryTotalBytes: 80 << 30,
	}
}

// ourFigures is a sample of ourCard, less the figures named.
func ourFigures(less ...string) map[string]float64 {
	all := map[string]float64{
		"busy": 92, "sm": 69, "occupancy": 31.5, "tensor": 44, "dram": 27,
		"power": 512.5, "limit": 650, "used": 30 << 30, "total": 80 << 30,
	}
	for _, name := range less {
		delete(all, name)
	}
	return all
}

// figures returns those of a row that are not null.
func figures(row trace.GPU) map[string]float64 {
	found := map[string]float64{}
	for name, value := range map[string]*float64{
		"busy": row.BusyPct, "sm": row.SMActivePct, "occupancy": row.SMOccupancyPct, "tensor": row.TensorActivePct,
		"dram": row.DRAMActivePct, "power": row.PowerW, "limit": row.PowerLimitW,
	} {
		if value != nil {
			found[name] = *value
		}
	}
	for name, value := range map[string]*int64{"used": row.MemoryUsedBytes, "total": row.MemoryTotalBytes} {
		if value != nil {
			found[name] = float64(*value)
		}
	}
	return found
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
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("no %s; status %+v", what, s.Status())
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
		list = s.Status().Unmeasured
		return slices.ContainsFunc(list, func(u trace.Unmeasured) bool { return strings.Contains(u.Why, why) })
	})
	if len(list) != 1 || list[0].What != what || list[0].Remedy == "" {
		t.Errorf("unmeasured = %+v, want only %q, with a remedy", list, what)
	}
}
