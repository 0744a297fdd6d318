package reporttest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// These are in nanoseconds.
const (
	Us  = int64(time.Microsecond)
	Ms  = int64(time.Millisecond)
	Sec = int64(time.Second)
)

// Epoch is when every run starts.
var Epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// At is so many nanoseconds into a run.
func At(ns int64) time.Time { return Epoch.Add(time.Duration(ns)).Truncate(time.Microsecond) }

// Process has the pid 100 above its rank.
func Process(host string, rank int32) trace.Process {
	return trace.Process{Origin: trace.Origin{RunID: "run-1", Host: host}, PID: 100 + rank, Rank: &rank}
}

// Loop makes one process's consecutive rows.
type Loop struct {
	ID      trace.Process
	Now     int64
	numbers map[string]int64
	Rows    []trace.Step
}

// NewLoop starts at Epoch.
func NewLoop(host string, rank int32) *Loop {
	return &Loop{ID: Process(host, rank), numbers: map[string]int64{}}
}

// Add appends a row that is all forward, and returns it to be edited.
func (l *Loop) Add(kind string, ns int64) *trace.Step {
	l.Rows = append(l.Rows, trace.Step{Process: l.ID, Kind: kind, Step: l.numbers[kind], Start: At(l.Now),
		DurationNS: ns, ForwardNS: &ns})
	l.numbers[kind]++
	l.Now += ns
	return &l.Rows[len(l.Rows)-1]
}

// Train adds a training step for each duration.
func (l *Loop) Train(durations ...int64) *Loop {
	for _, ns := range durations {
		l.Add(trace.Train, ns)
	}
	return l
}

// Times repeats a duration.
func Times(n int, ns int64) []int64 { return slices.Repeat([]int64{ns}, n) }

// Manifest is of a job that ran for a minute, and exited 0.
func Manifest(host string) trace.Manifest {
	return trace.Manifest{
		FormatVersion: trace.FormatVersion, RunID: "run-1", Host: host, Recorder: host + "-1",
		Command: []string{"python", "train.py"}, StartedAt: Epoch, UpdatedAt: At(60 * Sec), Closed: true,
		Exit:      &trace.Exit{Code: new(0), WallNS: 60 * Sec, CPUNS: 95 * Sec, MaxRSSBytes: 3 << 30},
		Processes: 1,
	}
}

// Sample is the second of a card that ends at end.
func Sample(host, uuid string, end int64, busy float64) trace.GPU {
	return trace.GPU{Origin: Process(host, 0).Origin, Time: At(end), IntervalNS: Sec, UUID: uuid, BusyPct: &busy}
}

// HealthySample has every figure of an H100 on node1, which is 92% busy and 69% at work.
func HealthySample(uuid string, end int64) trace.GPU {
	g, none := Sample("node1", uuid, end, 92), new(int64(0))
	g.Name, g.SMActivePct, g.SMOccupancyPct = new("NVIDIA H100 80GB HBM3"), new(69.0), new(31.5)
	g.TensorActivePct, g.DRAMActivePct = new(44.0), new(27.0)
	g.WorkSource, g.WorkIntervalNS, g.MemoryBusyPct = new("nvml gpm"), new(Sec), new(38.0)
	g.PowerW, g.PowerLimitW, g.EnergyJ = new(512.0), new(700.0), new(512.0)
	g.MemoryUsedBytes, g.MemoryTotalBytes = new(int64(61<<30)), new(int64(80<<30))
	g.TemperatureC, g.MemoryTemperatureC, g.SMClockMHz = new(61.0), new(72.0), new(1980.0)
	g.ThrottleReasons, g.Xids = new(""), new("")
	g.ECCCorrected, g.ECCUncorrected, g.PCIeReplays, g.RemappedRows, g.RemapState = none, none, none, none, new("none")
	g.PCIeRXBytesPerS, g.PCIeTXBytesPerS = new(160e6), new(2e6)
	g.NVLinkRXBytesPerS, g.NVLinkTXBytesPerS = new(31e9), new(31e9)
	return g
}

// Call is some launches by rank 0 on node1, which all take as long.
func Call(api string, count int64, coverage float64, latencyNS int64) trace.Call {
	return trace.Call{
		Process: Process("node1", 0), Start: Epoch, API: api, Kind: "launch", Count: count, Coverage: coverage,
		TotalNS: count * latencyNS, LatencyNS: []int64{latencyNS}, LatencyCount: []int64{count},
	}
}

// Window stands for a hundred times its length.
func Window(api string, count int64) trace.Window {
	return trace.Window{
		Process: Process("node1", 0), Start: Epoch, DurationNS: 3 * Ms, PeriodNS: 300 * Ms,
		API: api, Count: count, EstimatedCount: 100 * float64(count),
	}
}

// MiB is in bytes.
const MiB = int64(1 << 20)

// HostSecond is the second of a healthy job that ends at end.
func HostSecond(host, recorder string, end int64) trace.Host {
	return trace.Host{
		Origin: Process(host, 0).Origin, Time: At(end), IntervalNS: Sec, Recorder: recorder,
		CPUNS: new(3 * Sec), RunQueueWaitNS: new(Sec), CPUsAllowed: new("0-7"), RSSBytes: new(100 * MiB),
		DiskReadBytes: new(20 * MiB), DiskWriteBytes: new(int64(0)), ReadCallBytes: new(30 * MiB),
		NetworkNamespace: new(int64(1)), NetworkRXBytes: new(2 * MiB), NetworkTXBytes: new(MiB),
		MemoryCgroup: new("/job"), MemoryLimitBytes: new(512 * MiB), OOMKills: new(int64(0)),
		Load1: new(4.0), NodeCPUPct: new(50.0), NodeIOStallNS: new(100 * Ms), NodeMemoryAvailableBytes: new(900 * MiB),
		CPUTemperatureC: new(61.0), CPUPowerW: new(310.0), InletTemperatureC: new(24.0),
	}
}

// PortSecond is the second of a healthy port that ends at end.
func PortSecond(host, recorder, device string, end int64) trace.Port {
	return trace.Port{
		Origin: Process(host, 0).Origin, Time: At(end), IntervalNS: Sec, Recorder: recorder, Device: device, Port: 1,
		LinkLayer: new("InfiniBand"), State: new("ACTIVE"), RateGbps: new(400.0),
		RXBytes: new(10 * MiB), TXBytes: new(5 * MiB), Errors: new(int64(0)), LinkDowns: new(int64(0)),
	}
}

// Watched is what a recorder sees of a node with one port, for some seconds from a time.
func Watched(host, recorder string, from, seconds int64) (rows trace.Rows) {
	for end := from + Sec; end <= from+seconds*Sec; end += Sec {
		rows.Host = append(rows.Host, HostSecond(host, recorder, end))
		rows.Ports = append(rows.Ports, PortSecond(host, recorder, "mlx5_0", end))
	}
	return rows
}

// Stack is 100 samples from steps 64 to 199. A frame is FUNCTION:LINE in train.py, or FUNCTION@FILE in site-packages.
// The state has any of the words running, gil, gc, slow and worker.
func Stack(phase, state, frames string) trace.Stack {
	row := trace.Stack{
		Process: Process("node1", 0), Role: trace.MainThread, StepKind: new(trace.Train), Step: new(int64(64)),
		LastStep: new(int64(199)),
		Steps:    50, Phase: phase, Count: 100, SampledNS: Sec, Running: new(strings.Contains(state, "running")),
		HoldsGIL: strings.Contains(state, "gil"), InGC: strings.Contains(state, "gc"), Slow: strings.Contains(state, "slow"),
	}
	row.TrainerPID = row.PID
	if strings.Contains(state, "worker") {
		row.Role = trace.WorkerThread
	}
	for frame := range strings.FieldsSeq(frames) {
		function, file, line := frame, "/home/a/train.py", int64(1)
		if name, library, isLibrary := strings.Cut(frame, "@"); isLibrary {
			function, file = name, "/env/site-packages/"+library
		} else if name, number, hasLine := strings.Cut(frame, ":"); hasLine {
			function = name
			_, _ = fmt.Sscan(number, &line)
		}
		row.Functions, row.Files, row.Lines = append(row.Functions, function), append(row.Files, file), append(row.Lines, line)
	}
	return row
}
