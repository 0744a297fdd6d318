//go:build linux

package gpu

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const (
	firstCard = "CUDA_VISIBLE_DEVICES=0"
	allGPM    = "SM active, SM occupancy, tensor active, DRAM active"
)

var withoutGPM = ourFigures("sm", "occupancy", "tensor", "dram")

func TestFaultyCardGivesNullsAndOneReason(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		spoil     func(*tracertest.Card)
		want      map[string]float64
		what, why string
	}{
		"NaN":          {fault(tracertest.NaN, 0), ourFigures("sm"), "SM active", "NaN"},
		"metric error": {fault(tracertest.MetricError, 0), ourFigures("tensor"), "tensor active", "not supported"},
		"GPM error":    {fault(tracertest.GPMError, 0), withoutGPM, allGPM, "error 999"},
		"no GPM":       {fault(tracertest.NoGPM, 0), withoutGPM, allGPM, "no GPM"},
		"lost":         {fault(tracertest.Lost, 1), nil, everything, "lost"},
		"MIG":          {fault(tracertest.MIG, 0), nil, everything, "MIG"},
		"out of range": {
			func(c *tracertest.Card) { c.DRAMActivePct, c.MemoryUsedBytes = 101, -1 },
			ourFigures("dram", "used"), "DRAM active, GPU memory used", "impossible",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ours := ourCard()
			test.spoil(&ours)
			s := startJob(t, serveWith(tracertest.NVML(t, ours)), firstCard)
			if got := figures(awaitRows(t, s, 2)[1]); !maps.Equal(got, test.want) {
				t.Errorf("figures = %v, want %v", got, test.want)
			}
			awaitReason(t, s, test.what, test.why)
		})
	}
}

func fault(f tracertest.Fault, healthySamples int) func(*tracertest.Card) {
	return func(c *tracertest.Card) { c.Fault, c.HealthySamples = f, healthySamples }
}

func TestMIGInstanceNeverHasItsParentsFigures(t *testing.T) {
	t.Parallel()
	parent := ourCard()
	parent.Fault, parent.PIDFile = tracertest.MIG, pidFile(t, "4242")
	s := startJob(t, serveWith(tracertest.NVML(t, parent)), "CUDA_VISIBLE_DEVICES=MIG-slice")
	for _, row := range awaitRows(t, s, 2) {
		if row.UUID != "MIG-slice" || len(figures(row)) > 0 {
			t.Errorf("%s has %v", row.UUID, figures(row))
		}
	}
	awaitReason(t, s, everything, "MIG")
}

func TestMissingSymbolCostsOnlyItsFigures(t *testing.T) {
	t.Parallel()
	withReserve := ourFigures()
	withReserve["used"] += 512 << 20
	for symbol, test := range map[string]struct {
		want map[string]float64 // nil for no rows
		what string
	}{
		"nvmlInit_v2":                             {nil, everything},
		"nvmlDeviceGetCount_v2":                   {nil, everything},
		"nvmlDeviceGetHandleByIndex_v2":           {nil, everything},
		"nvmlDeviceGetUUID":                       {nil, everything},
		"nvmlSystemGetDriverVersion":              {ourFigures(), ""},
		"nvmlDeviceGetName":                       {ourFigures(), ""},
		"nvmlDeviceGetMigMode":                    {ourFigures(), ""},
		"nvmlDeviceGetComputeRunningProcesses_v3": {ourFigures(), ""},
		"nvmlDeviceGetUtilizationRates":           {ourFigures("busy"), "GPU busy"},
		"nvmlDeviceGetPowerUsage":                 {ourFigures("power"), "GPU power"},
		"nvmlDeviceGetEnforcedPowerLimit":         {ourFigures("limit"), "GPU power limit"},
		"nvmlDeviceGetMemoryInfo":                 {ourFigures("total"), "GPU memory size"},
		"nvmlDeviceGetMemoryInfo_v2":              {withReserve, ""},
		"nvmlGpm*":                                {withoutGPM, allGPM},
		"nvmlGpmSampleAlloc":                      {withoutGPM, allGPM},
		"nvmlGpmSampleGet":                        {withoutGPM, allGPM},
		"nvmlGpmMetricsGet":                       {withoutGPM, allGPM},
	} {
		t.Run(symbol, func(t *testing.T) {
			t.Parallel()
			s := startJob(t, serveWith(tracertest.NVMLWithout(t, symbol, ourCard())), "CUDA_VISIBLE_DEVICES=GPU-ours")
			if test.want != nil {
				if got := figures(awaitRows(t, s, 1)[0]); !maps.Equal(got, test.want) {
					t.Errorf("figures = %v, want %v", got, test.want)
				}
			}
			if test.what != "" {
				awaitReason(t, s, test.what, "too old")
			} else if list := s.Status().Unmeasured; len(list) > 0 {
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
	for why, command := range map[string][]string{
		"no NVIDIA driver": serveWith(nil, broken),
		"did not start":    {filepath.Join(broken, "missing")},
		"no command":       nil,
		"exited early":     {"true"},
	} {
		s := startJob(t, command, firstCard)
		awaitReason(t, s, everything, why)
		if status := s.Status(); status.Source != "" || status.Driver != nil || len(s.Take()) > 0 {
			t.Errorf("%s: status %+v", why, status)
		}
	}
}

// startFailing samples a card that gives one sample and then has the fault.
// The function that it returns reports whether the subprocess is gone.
func startFailing(t *testing.T, f tracertest.Fault, pollTimeout time.Duration) (*Sampler, func() bool) {
	ours := ourCard()
	ours.Fault, ours.HealthySamples = f, 1
	written := pidFile(t, "")
	command := slices.Concat([]string{"sh", "-c", `echo $$ >"$0"; exec "$@"`, written}, serveWith(tracertest.NVML(t, ours)))
	limits := defaultLimits
	limits.pollTimeout = pollTimeout
	s := start(options(command), limits)
	t.Cleanup(s.Close)
	s.AddProcess(jobPID, []string{firstCard})
	if got := figures(awaitRows(t, s, 1)[0]); !maps.Equal(got, ourFigures()) {
		t.Errorf("figures before the fault = %v", got)
	}
	text, _ := os.ReadFile(written)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return s, func() bool { return syscall.Kill(pid, 0) == syscall.ESRCH }
}

func TestHangOrCrashEndsOnlyTheSubprocess(t *testing.T) {
	t.Parallel()
	for f, why := range map[tracertest.Fault]string{tracertest.Hang: "hung for 2s", tracertest.Crash: "crashed"} {
		t.Run(string(f), func(t *testing.T) {
			t.Parallel()
			s, gone := startFailing(t, f, 2*time.Second)
			awaitReason(t, s, "later GPU samples", why)
			eventually(t, s, "end of the subprocess", gone)
		})
	}
}

func TestCloseDoesNotWaitForAHungCall(t *testing.T) {
	t.Parallel()
	s, gone := startFailing(t, tracertest.Hang, time.Minute)
	time.Sleep(2 * shortestInterval)
	began := time.Now()
	s.Close()
	if took := time.Since(began); took > 2*time.Second {
		t.Errorf("Close took %v", took)
	}
	eventually(t, s, "end of the subprocess", gone)
}

func TestServeEndsWithItsInputDuringAHang(t *testing.T) {
	t.Parallel()
	argv := serveWith(tracertest.NVML(t, tracertest.Card{Fault: tracertest.Hang}))
	cmd := exec.Command(argv[0], argv[1:]...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil || inErr != nil || outErr != nil {
		t.Fatal(err, inErr, outErr)
	}
	defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop()

	request := job{Views: []view{viewOf([]string{firstCard})}}
	replies := json.NewDecoder(out)
	var answer reply
	_ = json.NewEncoder(in).Encode(request)
	if err := replies.Decode(&answer); err != nil || !answer.NewCards {
		t.Errorf("first reply %+v, %v", answer, err)
	}
	for range 3 {
		time.Sleep(shortestInterval)
		_ = json.NewEncoder(in).Encode(request)
	}
	_ = in.Close()
	if replies.Decode(&answer) == nil {
		t.Errorf("a hung card answered %+v", answer)
	}
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}
