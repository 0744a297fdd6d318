//go:build linux && cgo

package gpucheck

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "gpucheck-test-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "gpuprof")
	if output, err := exec.Command("go", "build", "-o", binary, "../../../gpuprof").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, output))
	}
	openToAll(binary)
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// openToAll lets the user that the privilege check becomes reach a temporary file.
func openToAll(path string) {
	for ; strings.HasPrefix(path, filepath.Clean(os.TempDir())+"/"); path = filepath.Dir(path) {
		if err := os.Chmod(path, 0o755); err != nil {
			panic(err)
		}
	}
}

func python(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	torch := os.Getenv("GPUPROF_TEST_TORCH")
	if torch == "" {
		tracertest.Skip(t, "GPUPROF_TEST_TORCH is not set; run `make test`")
	}
	command := exec.Command(filepath.Join(torch, "bin/python"), args...)
	command.Env = append(os.Environ(), "PYTHONPATH=.", "PYTHONDONTWRITEBYTECODE=1", "GLOO_SOCKET_IFNAME=lo")
	return command
}

func wantExit(t *testing.T, command *exec.Cmd, status int, phrases ...string) string {
	t.Helper()
	output, err := command.CombinedOutput()
	t.Logf("%s", output)
	if command.ProcessState.ExitCode() != status {
		t.Errorf("%v, want exit status %d", err, status)
	}
	for _, phrase := range phrases {
		if !strings.Contains(string(output), phrase) {
			t.Errorf("the output lacks %q", phrase)
		}
	}
	return string(output)
}

// machine is a stand-in node. Its faults are those of testdata/worker.py.
type machine struct {
	card tracertest.Card
	// unprivileged is the card as users other than root see it, if that differs.
	unprivileged *tracertest.Card
	smi, fault   string
	env          []string
}

// verdicts maps "check what" to PASS, FAIL or SKIP.
type verdicts map[string]string

func (v verdicts) and(verdict, check string, whats ...string) verdicts {
	for _, what := range whats {
		v[strings.TrimSpace(check+" "+what)] = verdict
	}
	return v
}

func all(verdict, check string, whats ...string) verdicts {
	return verdicts{}.and(verdict, check, whats...)
}

func standInNVML(t *testing.T, card tracertest.Card, pids string) (env []string, dir string) {
	card.UUID, card.PIDFile = cmp.Or(card.UUID, "GPU-aaaa1111"), pids
	env, dir = tracertest.NVML(t, tracertest.Card{UUID: "GPU-bbbb2222", BusyPct: 55}, card)
	_, cards, _ := strings.Cut(env[0], "=")
	openToAll(cards)
	openToAll(dir)
	return env, dir
}

// check runs the checks that want names, and returns the directory of their evidence.
func (m machine) check(t *testing.T, want verdicts, phrases ...string) (out string) {
	t.Helper()
	if os.Geteuid() != 0 || testing.Short() {
		tracertest.Skip(t, "this test needs root")
	}
	out, gpuprof := t.TempDir(), binary
	pids := filepath.Join(out, "pids")
	env, nvml := standInNVML(t, m.card, pids)
	if m.unprivileged != nil {
		other, _ := standInNVML(t, *m.unprivileged, pids)
		gpuprof = filepath.Join(out, "gpuprof")
		wrapper := fmt.Sprintf("#!/bin/sh\n[ $(id -u) = 0 ] || export %s\nexec %s \"$@\"\n", other[0], binary)
		if err := os.WriteFile(gpuprof, []byte(wrapper), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	command := python(t, "testdata/harness.py", "--gpuprof", gpuprof, "--out", out, "--only")
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if check := strings.Fields(key)[0]; !slices.Contains(command.Args, check) {
			command.Args = append(command.Args, check)
		}
	}
	libraries := []string{nvml, tracertest.CUDA(t, false), tracertest.NCCL(t)}
	command.Env = slices.Concat(command.Env, env, m.env, []string{
		"LD_LIBRARY_PATH=" + strings.Join(libraries, ":"), "PATH=testdata:" + os.Getenv("PATH"),
		"PIDS=" + pids, "SMI=" + m.smi, "FAULT=" + m.fault,
	})
	status := 3
	if wanted := slices.Collect(maps.Values(want)); slices.Contains(wanted, "FAIL") {
		status = 1
	} else if slices.Contains(wanted, "PASS") {
		status = 0
	}
	wantExit(t, command, status, phrases...)
	if got := savedVerdicts(t, out); !maps.Equal(got, want) {
		t.Errorf("results.json has\n%v, want\n%v", got, want)
	}
	return out
}

func savedVerdicts(t *testing.T, out string) verdicts {
	var saved struct {
		Results []struct{ Check, What, Verdict string }
	}
	text, err := os.ReadFile(filepath.Join(out, "results.json"))
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	if err != nil {
		t.Fatal(err)
	}
	got := verdicts{}
	for _, result := range saved.Results {
		got.and(result.Verdict, result.Check, result.What)
	}
	return got
}

func TestCallChecks(t *testing.T) {
	t.Parallel()
	calls := func(verdict string) verdicts {
		return all(verdict, "cublas", "launches").and(verdict, "graph", "replays", "captured", "launches").
			and(verdict, "copies", "calls", "bytes").and(verdict, "nccl", "calls", "bytes")
	}
	t.Run("agree", func(t *testing.T) {
		t.Parallel()
		out := machine{}.check(t, calls("PASS").and("PASS", "elementwise", "launches"),
			"gpuprof 80, torch.profiler (cuLaunchKernelEx 20, cudaLaunchKernel 60) 80 +/- 2")
		wantExit(t, exec.Command("tar", "tf", filepath.Join(out, "runs.tar.gz")), 0,
			"-doctor/out.txt", "cublas/trace.json", "nccl-profiled/report.json", "nccl-profiled/run/calls/")
	})
	t.Run("one export calls another", func(t *testing.T) {
		t.Parallel()
		machine{fault: "nested"}.check(t, calls("FAIL"))
	})
	t.Run("a launch passes no probe", func(t *testing.T) {
		t.Parallel()
		machine{fault: "hidden"}.check(t, all("FAIL", "cudnn", "launches"), "gpuprof 60, torch.profiler")
	})
	t.Run("the profiler sees nothing", func(t *testing.T) {
		t.Parallel()
		machine{fault: "no-cupti"}.check(t, all("SKIP", "cudnn", ""), "torch.profiler saw no kernel")
	})
}

func TestStepCheck(t *testing.T) {
	whats := []string{"count", "step p50_ns", "gpu_wait p50_ns"}
	checkEach(t, map[string]scenario{
		"agree":                         {machine{}, all("PASS", "steps", whats...)},
		"two updates and a hidden wait": {machine{fault: "hidden"}, all("FAIL", "steps", whats...)},
	})
}

func TestCaptureChecks(t *testing.T) {
	captures := func(verdict string) verdicts {
		return all(verdict, "capture", "compute_ns", "the job's profiler sees kernels").and(verdict, "capture-graph", "kernels").
			and(verdict, "capture-cost", "time afterwards").and("PASS", "capture-cost", "pause_ns")
	}
	for fault, verdict := range map[string]string{"": "PASS", "kernels are lost and steps stay slow": "FAIL"} {
		t.Run(verdict, func(t *testing.T) {
			t.Parallel()
			machine{fault: fault}.check(t, captures(verdict))
		})
	}
}

func TestChecksThatNeedProbesSkipWithTheReportsReason(t *testing.T) {
	t.Parallel()
	want := verdicts{}
	for _, check := range strings.Fields("elementwise cublas cudnn graph copies nccl steps launch-cost training-cost") {
		want.and("SKIP", check, "")
	}
	machine{env: []string{"GPUPROF_PROBES=off"}}.check(t, want, "probes were turned off")
}

func TestOverheadChecks(t *testing.T) {
	t.Parallel()
	const what = "time over bare"
	for fault, want := range map[string]verdicts{
		"none":  all("PASS", "launch-cost", what).and("PASS", "sampler-cost", what),
		"slow":  all("FAIL", "training-cost", what).and("FAIL", "sampler-cost", what),
		"noisy": all("SKIP", "launch-cost", what),
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			machine{fault: fault}.check(t, want, map[string]string{
				"none": "1.0020 (95% interval 1.0020 to 1.0020)", "slow": "1.0300", "noisy": "too noisy: 0.9900 (95% interval 0.9220 to 1.0580)",
			}[fault])
		})
	}
}

func TestCrashOrHangCostsOnlyItsOwnCheck(t *testing.T) {
	t.Parallel()
	broken := machine{fault: "broken", env: []string{"STUCK=pcie", "LATE=spin"}}
	want := all("FAIL", "nccl", "").and("FAIL", "pcie", "").and("SKIP", "spin", "")
	out := broken.check(t, want, "RuntimeError: no socket interface", "not finished after 2 s", "--only spin")
	if stuck, _ := os.ReadFile(filepath.Join(out, "pids.stuck")); len(stuck) > 0 {
		if _, err := os.Stat("/proc/" + string(stuck)); err == nil {
			t.Errorf("the stuck worker %s was left running", stuck)
		}
	}
}

func TestRealWorkloadsRunOnTheCPU(t *testing.T) {
	t.Parallel()
	trace := filepath.Join(t.TempDir(), "trace.json")
	wantExit(t, python(t, "testdata/cpu_torch.py", trace), 0, `"uuid": "GPU-aaaa1111"`, "15 workloads, 70 spins, 20 replays")
	if text, err := os.ReadFile(trace); !strings.Contains(string(text), "aten::softmax") {
		t.Errorf("the trace lacks the workload's operators (%v)", err)
	}
}

func TestRefusalsTakeOneLine(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	for _, refusal := range []struct {
		gpuprof string
		status  int
		phrase  string
	}{
		{binary + "-missing", 2, "make build"},
		{binary, 3, "has no CUDA"},
		{binary, 2, "give a new --out"},
	} {
		command := python(t, "gpucheck.py", "--gpuprof", refusal.gpuprof, "--out", out)
		command.Env = append(command.Env, "PATH=testdata:"+os.Getenv("PATH"))
		if said := wantExit(t, command, refusal.status, refusal.phrase); strings.Count(said, "\n") != 1 {
			t.Error("want one line")
		}
	}
}

var (
	spinning = tracertest.Card{BusyPct: 99, SMActivePct: 0.8, PowerW: 120, MemoryUsedBytes: 600 << 20}
	working  = tracertest.Card{BusyPct: 99, SMActivePct: 97, TensorActivePct: 88, PowerW: 690, MemoryUsedBytes: 900 << 20}
	ampere   = tracertest.Card{BusyPct: 99, PowerW: 690, MemoryUsedBytes: 900 << 20, Fault: tracertest.NoGPM}
)

type scenario struct {
	machine
	want verdicts
}

func checkEach(t *testing.T, scenarios map[string]scenario) {
	t.Parallel()
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.check(t, s.want)
		})
	}
}

func TestCardCheck(t *testing.T) {
	checkEach(t, map[string]scenario{
		"its own": {machine{card: spinning}, all("PASS", "card", "uuid", "ranks", "idle", "shared")},
		"taken for shared and idle": {
			machine{env: []string{"STRANGER=" + strconv.Itoa(os.Getpid())}},
			all("PASS", "card", "uuid", "ranks").and("FAIL", "card", "idle", "shared"),
		},
		"another card": {
			machine{card: tracertest.Card{UUID: "GPU-cccc3333"}},
			all("FAIL", "card", "uuid", "ranks", "idle").and("SKIP", "card", "shared"),
		},
	})
}

func TestLoadChecks(t *testing.T) {
	work := []string{"sm_active_pct", "tensor_active_pct"}
	sensors := []string{"utilization.gpu", "power.draw", "enforced.power.limit", "memory.used", "temperature.gpu", "clocks.sm"}
	agreeing := func(check string) verdicts {
		return all("PASS", check, slices.Concat(work, sensors, []string{"busy_pct", "energy_j", "shared"})...)
	}
	const spinningSMI, workingSMI = "100, 124.50, 700.00, 610, 51, 1980", "100, 680.25, 700.00, 900, 49, 1900"
	checkEach(t, map[string]scenario{
		"spin":   {machine{card: spinning, smi: spinningSMI}, agreeing("spin")},
		"matmul": {machine{card: working, smi: workingSMI}, agreeing("matmul")},
		"busy given as work, and other sensors": {
			machine{card: working, smi: "90, 600.00, 650.00, 1400, 55, 1700"},
			agreeing("spin").and("FAIL", "spin", slices.Concat(work, sensors, []string{"energy_j"})...),
		},
		"little work, and no figures from nvidia-smi": {
			machine{card: tracertest.Card{BusyPct: 60, Fault: tracertest.NaN}, smi: strings.Repeat("[N/A], ", 5) + "[N/A]"},
			all("FAIL", "matmul", append(work, "busy_pct")...).and("SKIP", "matmul", sensors...).and("PASS", "matmul", "shared"),
		},
		"before Hopper": {machine{card: ampere, smi: workingSMI, fault: "ampere"}, agreeing("matmul").and("SKIP", "matmul", work...)},
	})
}

func TestPCIeCheck(t *testing.T) {
	const rx, tx = "pcie_rx_bytes_per_s", "pcie_tx_bytes_per_s" // The stand-in uploads 50 GB/s.
	checkEach(t, map[string]scenario{
		"agree":    {machine{card: tracertest.Card{PCIeRXMiBPerS: 52000, PCIeTXMiBPerS: 4000}}, all("PASS", "pcie", rx, tx)},
		"reversed": {machine{card: tracertest.Card{PCIeRXMiBPerS: 4000, PCIeTXMiBPerS: 52000}}, all("FAIL", "pcie", rx, tx)},
	})
}

func TestPrivilegeCheck(t *testing.T) {
	const what = "sm_active_pct as uid 65534"
	checkEach(t, map[string]scenario{
		"none needed":   {machine{card: working}, all("PASS", "privilege", what)},
		"GPM is root's": {machine{card: working, unprivileged: &ampere}, all("FAIL", "privilege", what)},
		"all is root's": {machine{card: working, unprivileged: &tracertest.Card{Fault: tracertest.Forbidden}}, all("SKIP", "privilege", "")},
	})
}
