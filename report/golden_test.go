package report_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func probedManifest(processes int64) trace.Manifest {
	m := Manifest("node1")
	m.Processes = processes
	m.Hardware = trace.Hardware{Kernel: "6.12.0", Arch: "amd64", CPUs: 64, Driver: new("570.86")}
	m.Sources = map[string]string{"processes": "perf events", "probes": "ebpf (uprobe-multi)", "gpu": "nvml", "host": "/proc"}
	m.DeviceMemory = []trace.DeviceMemory{{PID: 100, LiveBytes: new(int64(2 << 30)), PeakBytes: new(int64(58 << 30))}}
	m.Overhead = trace.Overhead{
		BudgetPct: new(1.0), ProbePct: new(0.62), PeakProbePct: new(0.91), UnsampledPct: new(0.08),
		RecorderCPUNS: new(410 * Ms), RecorderMaxRSSBytes: new(int64(38 << 20)),
	}
	return m
}

// training is a minute of 100 ms steps that synchronize every so often, on a card for each rank.
func training(ranks int32, syncEvery int64) *report.Summary {
	summary, m, random := report.New(), probedManifest(5*int64(ranks)), rand.New(rand.NewPCG(1, 2))
	around := func(ns int64) *int64 { return new(ns*9/10 + random.Int64N(ns/5)) }
	for rank := range ranks {
		l := NewLoop("node1", rank)
		for step := range int64(500) {
			data, forward, backward, optimizer, wait, other := around(4*Ms), around(18*Ms), around(31*Ms), around(6*Ms), new(int64), around(300*Us)
			if step < 2 {
				forward = around(2 * Sec)
			}
			if (step+1)%syncEvery == 0 {
				wait = around(syncEvery * 40 * Ms)
			}
			row := l.Add(trace.Train, *data+*forward+*backward+*optimizer+*wait+*other)
			row.DataNS, row.ForwardNS, row.BackwardNS, row.OptimizerNS, row.GPUWaitNS, row.OtherNS = data, forward, backward, optimizer, wait, other
			row.Synchronized = new(*wait > 0)
			if step%50 == 25 {
				row.SamplingCostNS = new(3 * Ms)
			}
		}
		summary.Add(trace.Rows{Steps: l.Rows})
		uuid := fmt.Sprintf("GPU-%08x-1c2d-4e5f", 0x5a3f09c1*(rank+1)&0x7fffffff)
		m.GPUs = append(m.GPUs, trace.JobGPU{
			UUID: uuid, FoundBy: "process list", Ranks: []int32{rank}, Shared: new(false),
			Sources: map[string]string{"busy_pct": "nvml", "power_w": "nvml", "sm_active_pct": "nvml gpm"},
		})
		for end := Sec; end <= 60*Sec; end += Sec {
			summary.Add(trace.Rows{GPU: []trace.GPU{HealthySample(uuid, end)}})
		}
	}
	watched := Watched("node1", m.Recorder, 0, 60)
	for i := range watched.Host {
		watched.Host[i].MemoryBytes = new(80 * MiB)
	}
	summary.Add(watched)
	summary.AddManifest(m)
	copies := Call("cuMemcpyHtoDAsync", 1000, 1, 21*Us)
	copies.Bytes, copies.Direction = new(int64(9<<30)), new("htod")
	rows := trace.Rows{Calls: []trace.Call{copies, Call("cuStreamSynchronize", 500/syncEvery, 1, syncEvery*40*Ms), Call("cuMemAlloc", 41, 1, 380*Us)}}
	for i := range int64(180) {
		rows.Calls = append(rows.Calls, Call("cuLaunchKernel", 20+i%40, 0.01, 4*Us+20*i))
		rows.Windows = append(rows.Windows, Window("cuLaunchKernel", 20+i%40))
	}
	summary.Add(rows)
	return summary
}

func eightGPUs() *report.Summary {
	summary := training(8, 10)
	for i, api := range strings.Fields("ncclAllReduce ncclAllGather ncclReduceScatter ncclBroadcast cuMemsetD8Async cuMemFree") {
		summary.Add(trace.Rows{Calls: []trace.Call{Call(api, 4000>>i, 1, 30*Us)}})
	}
	for rank := range int32(8) {
		summary.Add(trace.Rows{Peaks: []trace.Peak{Peak(rank, 56*GiB+int64(rank%4)<<27)}})
	}
	return summary
}

// onTheGPUsClock is two ranks that log every tenth step, as an ordinary user records them.
func onTheGPUsClock() *report.Summary {
	m, random := Manifest("node1"), rand.New(rand.NewPCG(1, 2))
	m.Processes = 2
	m.Sources = map[string]string{"probes": "python hook", "gpu": "nvml"}
	summary := report.New()
	for rank := range int32(2) {
		summary.Add(CardJob{Rank: rank, Steps: 600, WaitsEvery: 10, SampledEvery: 3, EvalEvery: 200, Edit: func(_ int64, w *Work) {
			w.Forward.CardNS += random.Int64N(Ms)
			w.Comm.CardNS = 2*Ms + random.Int64N(Ms)
		}}.Rows())
		uuid := fmt.Sprintf("GPU-%08d", rank)
		m.GPUs = append(m.GPUs, trace.JobGPU{UUID: uuid, FoundBy: "process list", Ranks: []int32{rank}, Shared: new(false)})
		for end := Sec; end <= 60*Sec; end += Sec {
			summary.Add(trace.Rows{GPU: []trace.GPU{HealthySample(uuid, end)}})
		}
	}
	summary.AddManifest(m)
	return summary
}

func sleeping() *report.Summary {
	m := Manifest("node1")
	m.Command, m.Exit = []string{"sleep", "3"}, &trace.Exit{Code: new(0), WallNS: 3002 * Ms, CPUNS: 1400 * Us, MaxRSSBytes: 1800 << 10}
	m.Sources = map[string]string{"processes": "proc", "probes": "off"}
	m.Overhead = trace.Overhead{RecorderCPUNS: new(31 * Ms), RecorderMaxRSSBytes: new(int64(21 << 20))}
	m.Unmeasured = []trace.Unmeasured{
		{What: "steps and calls", Why: "this user may not load eBPF programs", Remedy: "run as root, or give gpuprof CAP_BPF and CAP_PERFMON"},
		{What: "GPUs", Why: "libnvidia-ml.so.1 was not found", Remedy: "install the NVIDIA driver"},
	}
	return OfManifests(m)
}

func troubled() *report.Summary {
	m := probedManifest(2)
	m.Simulated, m.Closed, m.Exit = true, false, nil
	m.Command = []string{"sh", "-c", "python train.py --note 'it is' " + strings.Repeat("--flag value ", 10)}
	m.Losses = map[string]int64{"events_lost": 1234, "broken_steps": 2, "calls_lost": 0}
	m.Overhead.ProbePct, m.Overhead.PeakProbePct, m.Overhead.UnsampledPct = new(2.1), new(2.6), new(2.4)
	summary := OfManifests(m)
	fast, slow := OnGPU(0, "..........eeee"), NewLoop("node1", 1).Train(Sec, 3*Ms, 3*Ms)
	failed, captured := Call("cuMemAlloc", 12, 1, Ms), Call("cuLaunchKernel", 300, 1, Us)
	failed.Failures, captured.Captured = 1, true
	summary.Add(trace.Rows{Steps: append(fast.Rows, slow.Rows...), Calls: []trace.Call{failed, captured}})
	summary.Add(NamedRows())
	for card := range 16 {
		g := Sample(fmt.Sprintf("node%d.example.org", card/8), fmt.Sprintf("GPU-%08d", card), Sec, float64(card*6))
		if card == 9 {
			g.ThrottleReasons, g.Xids, g.ECCUncorrected, g.RemapState, g.RemappedRows = new("hw_thermal"), new("48,63"), new(int64(1)), new("pending"), new(int64(3))
		}
		summary.Add(trace.Rows{GPU: []trace.GPU{g}})
	}
	return summary
}

func TestGolden(t *testing.T) {
	t.Parallel()
	for name, got := range map[string]string{
		"training.txt":   TextOf(t, training(1, 1)),
		"training.json":  string(JSONOf(t, training(1, 1))),
		"eight-gpus.txt": TextOf(t, eightGPUs()),
		"gpu-clock.txt":  TextOf(t, onTheGPUsClock()),
		"gpu-clock.json": string(JSONOf(t, onTheGPUsClock())),
		"sleep.txt":      TextOf(t, sleeping()),
		"sleep.json":     string(JSONOf(t, sleeping())),
		"troubled.txt":   TextOf(t, troubled()),
	} {
		path := filepath.Join("testdata", name)
		if *update {
			Must(t, os.WriteFile(path, []byte(got), 0o644))
		}
		wanted, err := os.ReadFile(path)
		Must(t, err)
		if got != string(wanted) {
			t.Errorf("%s differs; if that is meant, run go test ./report -update. Got:\n%s", path, got)
		}
	}
}

func TestEightGPUsFitOneScreen(t *testing.T) {
	t.Parallel()
	// The bottleneck, and a section that says that NCCL's time takes a capture.
	const verdictLines = 1 + 3
	if lines := strings.Count(TextOf(t, eightGPUs()), "\n"); lines > 48+verdictLines {
		t.Errorf("the report has %d lines", lines)
	}
}

func TestTheManualIsCurrent(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../docs/report.md")
	Must(t, err)
	example := strings.Split(string(manual), "```")[1]
	if len(example) < 1000 || !strings.Contains(TextOf(t, training(1, 1)), example) {
		t.Error("the manual's example is not from testdata/training.txt")
	}
}
