//go:build linux

package gpu

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	firstCard = "CUDA_VISIBLE_DEVICES=0"
	allWork   = "SM active, SM occupancy, tensor active, DRAM active"
)

func withFault(f tracertest.Fault) tracertest.Card {
	c := ourCard()
	c.Fault = f
	return c
}

func TestFaultyCardGivesNullsAndOneReason(t *testing.T) {
	t.Parallel()
	impossible := ourCard()
	impossible.DRAMActivePct, impossible.MemoryUsedBytes = 101, -1
	for name, test := range map[string]struct {
		card      tracertest.Card
		want      columns
		what, why string
	}{
		"NaN":          {withFault(tracertest.NaN), ourFigures("sm_active"), "SM active", "NaN"},
		"metric error": {withFault(tracertest.MetricError), ourFigures("tensor"), "tensor active", "not supported"},
		"GPM error":    {withFault(tracertest.GPMError), ourFigures(work...), allWork, "error 999"},
		"no GPM":       {withFault(tracertest.NoGPM), ourFigures(work...), allWork, "no GPM"},
		"out of range": {impossible, ourFigures("dram", "memory_used"), "DRAM active, GPU memory", "impossible"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startJob(t, serveWith(tracertest.NVML(t, test.card)), firstCard)
			awaitFigures(t, s, test.want)
			awaitReason(t, s, test.what, test.why)
		})
	}
}

func TestMissingSymbolCostsOnlyItsFigures(t *testing.T) {
	t.Parallel()
	withReserve := ourFigures()
	withReserve["memory_used_bytes"] = int64(30<<30 + 512<<20)
	for symbol, test := range map[string]struct {
		want columns // nil for no rows
		what string
	}{
		"nvmlInit*":                               {nil, driver.Everything},
		"nvmlDeviceGetCount_v2":                   {nil, driver.Everything},
		"nvmlDeviceGetHandleByIndex_v2":           {nil, driver.Everything},
		"nvmlDeviceGetUUID":                       {nil, driver.Everything},
		"nvmlSystem*; *GetName; *Mig*; *Minor*":   {ourFigures(), ""},
		"*Fabric*; *NvLink*; *PciInfo*; *Cuda*":   {ourFigures(), ""},
		"nvmlDeviceGetComputeRunningProcesses_v3": {ourFigures(), ""},
		"nvmlDeviceGetCurrentClocksEventReasons":  {ourFigures(), ""},
		"nvmlDeviceGetUtilizationRates":           {ourFigures("busy", "memory_busy"), "GPU busy, memory busy"},
		"*Power*; *Energy*":                       {ourFigures("power", "energy"), "GPU power, power limit, energy"},
		"*Ecc*; *Remapped*; *Replay*":             {ourFigures("ecc", "remap", "pcie_replays"), "ECC errors, remapped rows, PCIe replays"},
		"*Temperature; *FieldValues; *Clock*":     {ourFigures("temp", "memory_temp", "sm_clock", "throttle"), "GPU temperature, memory temperature, SM clock, throttling"},
		"nvmlDeviceGetMemoryInfo":                 {ourFigures("memory_total"), "GPU memory size"},
		"nvmlDeviceGetMemoryInfo_v2":              {withReserve, ""},
		"nvmlEventSetCreate":                      {ourFigures("xids"), "Xids"},
		"nvmlEventSetWait_v2":                     {ourFigures("xids"), "Xids"},
		"nvmlGpm*":                                {ourFigures(work...), allWork},
		"nvmlGpmSampleAlloc":                      {ourFigures(work...), allWork},
		"nvmlGpmSampleGet":                        {ourFigures(work...), allWork},
		"nvmlGpmMetricsGet":                       {ourFigures(work...), allWork},
	} {
		t.Run(symbol, func(t *testing.T) {
			t.Parallel()
			s := startJob(t, serveWith(tracertest.NVMLWithout(t, symbol, ourCard())), "CUDA_VISIBLE_DEVICES=GPU-ours")
			if test.want != nil {
				awaitFigures(t, s, test.want)
			}
			if test.what != "" {
				awaitReason(t, s, test.what, "too old")
			} else if list := manifestOf(s).Unmeasured; len(list) > 0 {
				t.Errorf("unmeasured = %+v", list)
			}
		})
	}
}

func TestNoSourceGivesAReason(t *testing.T) {
	t.Parallel()
	// An empty file fails to load, and hides any driver that this machine has.
	broken := t.TempDir()
	if err := os.WriteFile(filepath.Join(broken, "libnvidia-ml.so.1"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	for cause, command := range map[string][]string{
		"no NVIDIA driver": serveWith(nil, broken),
		"did not start":    {filepath.Join(broken, "missing")},
		"no command":       nil,
		"exited early":     {"true"},
	} {
		s := startJob(t, command, firstCard)
		awaitReason(t, s, driver.Everything, cause)
		if status := manifestOf(s); status.Sources["gpu"] != "" || status.Hardware.Driver != nil || len(s.Take()) > 0 {
			t.Errorf("%s: status %+v", cause, status)
		}
	}
}

// startFailing samples two cards, the first of which has the fault after a
// sample. The function that it returns reports whether the first subprocess is gone.
func startFailing(t *testing.T, f tracertest.Fault, pollTimeout time.Duration) (*Sampler, func() bool) {
	env, dir := tracertest.NVML(t, ourCard(), tracertest.Card{})
	written := pidFile(t, "")
	command := slices.Concat([]string{"sh", "-c", `echo $$ >>"$0"; exec "$@"`, written}, serveWith(env, dir))
	l := testLimits()
	l.pollTimeout = pollTimeout
	s := startWith(t, options(command), l, "CUDA_VISIBLE_DEVICES=0,1")
	awaitRows(t, s, 2)
	tracertest.SetCards(t, env, withFault(f), tracertest.Card{BusyPct: 11})
	text, _ := os.ReadFile(written)
	pid, err := strconv.Atoi(strings.Fields(string(text))[0])
	if err != nil {
		t.Fatal(err)
	}
	return s, func() bool { return syscall.Kill(pid, 0) == syscall.ESRCH }
}

func TestAFailingCardCostsOnlyItsOwnSamples(t *testing.T) {
	t.Parallel()
	for f, cause := range map[tracertest.Fault]string{tracertest.Hang: "hung for 5s", tracertest.Crash: "crashed", tracertest.Lost: "lost"} {
		t.Run(string(f), func(t *testing.T) {
			t.Parallel()
			pollTimeout := time.Hour
			if f == tracertest.Hang {
				pollTimeout = 5 * time.Second
			}
			s, gone := startFailing(t, f, pollTimeout)
			awaitReason(t, s, "later GPU samples (GPU-ours)", cause)
			s.Take()
			rows := awaitRows(t, s, 4)
			for _, row := range rows {
				if row.UUID == "GPU-ours" && len(figures(row)) > 0 {
					t.Errorf("the failed card has %v", figures(row))
				}
			}
			if !slices.ContainsFunc(rows, func(row trace.GPU) bool { return figures(row)["busy_pct"] == 11.0 }) {
				t.Error("the other card has no later sample")
			}
			if f != tracertest.Lost {
				eventually(t, s, "end of the subprocess", gone)
			}
		})
	}
}

func TestCloseDoesNotWaitForAHungCall(t *testing.T) {
	t.Parallel()
	s, gone := startFailing(t, tracertest.Hang, time.Hour)
	time.Sleep(2 * shortestInterval)
	var closed atomic.Bool
	go func() {
		s.Close()
		closed.Store(true)
	}()
	eventually(t, s, "return from Close", closed.Load)
	eventually(t, s, "end of the subprocess", gone)
}

func TestServeEndsWithItsInputDuringAHang(t *testing.T) {
	t.Parallel()
	argv := serveWith(tracertest.NVML(t, withFault(tracertest.Stuck)))
	cmd := exec.Command(argv[0], argv[1:]...)
	conn, theirs, err := wire.Pair()
	cmd.Stdin = theirs
	if err := errors.Join(err, cmd.Start(), theirs.Close()); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()

	helper := &wire.Client{Start: func() (*wire.Conn, error) { return conn, nil }}
	var messages []driver.Message
	err = driver.Ask.Stream(t.Context(), helper, driver.Request{}, func(message driver.Message) bool {
		messages = append(messages, message)
		// Further requests must not hide the end of the line.
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			_, _ = driver.Ask.Call(ctx, helper, driver.Request{})
			cancel()
		}
		conn.Close()
		return true
	})
	if err == nil || len(messages) != 1 || messages[0].Touching == nil {
		t.Errorf("a hung card gave %+v, %v", messages, err)
	}
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}
