// Package event is what every source tells the step builder.
package event

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Kind says what happened. Each kind and activity also has a name, in json.go.
type Kind uint8

const (
	// Start introduces a process and its Rank.
	Start Kind = iota
	// Begin and End bracket an Activity on a Thread.
	Begin
	End
	// Waiting says that Thread has begun what a Blocked will end. Not every wait has one.
	Waiting
	// Blocked says that Thread has just spent Duration in GPUWait, Comm or Checkpoint, or in Fetch to start a loader.
	Blocked
	// Called carries Calls made at or after Time and before the process's next mark.
	Called
	// Cost carries nothing but CostNS.
	Cost
	// Reported carries a Value under a Name.
	Reported
	// Reading carries the Value, At an earlier time, of one of trace.Readings.
	Reading
	// UsesOptimizer says that Thread's updates are by Optimizer from now on. 0 says only that one has been made.
	UsesOptimizer
	// Graphed says that Thread has just captured a CUDA graph of a backward pass or an update.
	Graphed
	// Ranked gives the Rank that a process has taken for itself, which no later Start changes.
	Ranked
	// RanOut carries a Shortage of a card's memory, and HasContext a Context on a card.
	RanOut
	HasContext
	// Gap says that events are missing.
	Gap
	// Joined says that the process was running before its first event.
	Joined
	// Hooked says that the hook marks PyTorch in the process, until its next Exec. It goes no further than the Queue.
	Hooked
	// Exec says that the process has replaced its program.
	Exec
	// Exit ends a process.
	Exit
	// Tick says, for all processes, that no event earlier than Time will follow.
	Tick
)

// Activity is something that a thread does.
type Activity uint8

const (
	Fetch Activity = iota
	ForwardPass
	Backward
	Optimizer
	GPUWait
	Comm
	Checkpoint
	// Compiled is a call that runs a whole compiled step, as JAX has.
	Compiled
	// Replay is a call that replays a CUDA graph.
	Replay

	// These are instants: they Begin and have no End.
	ZeroGrad
	Forward
	GraphLaunch
	// Reducing says that the backward pass has launched its own work, and has only DDP's wait left.
	Reducing

	// Step and Eval come from a job that says where its rows end. A Step may End with no Begin.
	Step
	Eval
	// Named is a range that is no phase. An End with no Name is the innermost one's.
	Named
)

// MainThread is the one thread that all sources number alike.
const MainThread = 0

// MaxNameBytes is how much of a name is kept.
const MaxNameBytes = 63

// Event is one fact about one process. Times are CLOCK_MONOTONIC nanoseconds.
type Event struct {
	Time     int64
	PID      int32
	Thread   uint32 `json:",omitzero"`
	Kind     Kind
	Activity Activity
	// Declared says that the job or its user made the mark, and not a framework.
	Declared bool `json:",omitzero"`
	// Fallback says that a probe made a mark that the hook makes too, in a process that it has reached.
	Fallback bool `json:",omitzero"`
	// Timed says that a Reading of trace.GPULag will say when the GPU reached the mark.
	Timed    bool   `json:",omitzero"`
	At       int64  `json:",omitzero"`
	Duration int64  `json:",omitzero"`
	Name     string `json:",omitzero"`
	Value    float64
	// CostNS is the time that the probes behind this event took from the job.
	// Sampled says that they were attached only for a window.
	CostNS    int64  `json:",omitzero"`
	Sampled   bool   `json:",omitzero"`
	Rank      *int32 `json:",omitzero"`
	Optimizer int64  `json:",omitzero"`
	// Calls has no process, start or step yet: the builder fills those in.
	Calls *trace.Call `json:",omitzero"`

	Shortage *Shortage          `json:",omitzero"`
	Context  *trace.CardContext `json:",omitzero"`
}

// CleanName makes a job's bytes fit to store.
func CleanName(name []byte) string {
	return strings.ToValidUTF8(string(name[:min(len(name), MaxNameBytes)]), "?")
}

// OfRange gives the activity that one of PyTorch's ranges marks, for the probes too, or else Named.
func OfRange(name string) Activity {
	switch {
	case strings.HasPrefix(name, "enumerate(DataLoader)#"):
		return Fetch
	case strings.HasPrefix(name, "Optimizer.step#"):
		return Optimizer
	case strings.HasPrefix(name, "Optimizer.zero_grad#"):
		return ZeroGrad
	case strings.HasPrefix(name, "DistributedDataParallel.forward"):
		return Forward
	}
	return Named
}

// CountCall adds one call to a row.
func CountCall(call *trace.Call, latencyNS int64) {
	call.Count++
	call.TotalNS += latencyNS
	AddLatency(call, bucketMiddle(latencyNS), 1)
}

// AddLatency adds some calls to one bucket of a row's histogram.
func AddLatency(call *trace.Call, middleNS, count int64) {
	at, found := slices.BinarySearch(call.LatencyNS, middleNS)
	if !found {
		call.LatencyNS = slices.Insert(call.LatencyNS, at, middleNS)
		call.LatencyCount = slices.Insert(call.LatencyCount, at, 0)
	}
	call.LatencyCount[at] += count
}

// bucketMiddle rounds as the probes do: to 16 buckets an octave, and not at all below 32 ns.
func bucketMiddle(ns int64) int64 {
	shift := max(bits.Len64(uint64(ns))-5, 0)
	return ns>>shift<<shift + 1<<shift/2
}
