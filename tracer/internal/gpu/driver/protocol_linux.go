// Package driver is the process that calls NVML, and the messages that it
// exchanges. It decides nothing: it lists the cards and samples those it is told to.
package driver

import (
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Request asks for the devices and their processes, and for more.
type Request struct {
	// Avoid has, by index, the cards that hung or crashed an earlier process.
	// Only the first request's counts.
	Avoid map[int]Reason
	// Sample holds UUIDs. The first request for one only starts its interval.
	Sample    []string
	Inventory bool
}

// Message is a Reply, or else the index of the card that the
// next calls are for, so that a hang or crash is attributed to that card.
type Message struct {
	Touching *int
	Reply    *Reply
}

// Reply answers a Request.
type Reply struct {
	// Failure is why NVML did not start. Asking again is then pointless.
	Failure   *Reason
	Driver    *string
	Devices   []Device
	Samples   []Sample
	Inventory []trace.Accelerator
}

// Device is a card or a MIG instance. Cards come in PCI bus order, each
// followed by its instances.
type Device struct {
	// Index and Minor are the card's, or an instance's parent's. Minor is -1 if unknown.
	Index, Minor int
	// UUID is empty if the card does not answer, for the reason in Problem.
	UUID, Name string
	Problem    *Reason
	// Split is true of a card under MIG, which is never sampled itself.
	Split    bool
	Instance *Instance
	// PIDs are the compute processes on it, if NVML has Listed them.
	PIDs   []int32
	Listed bool
	// Bytes has what each of them holds, where the driver says.
	Bytes map[int32]int64
}

// Instance places a MIG instance in its card.
type Instance struct {
	Parent                       string
	Index                        int
	GPUInstance, ComputeInstance int
	// HasSiblings is true if other compute instances share its GPU instance.
	HasSiblings bool
}

// Sample is a row that lacks its origin and its wall time.
type Sample struct {
	Monotonic time.Duration
	Row       trace.GPU
	// Sources has the source of each column that was measured.
	Sources map[string]string
	Missing []Gap
}

// Gap is a figure that a sample lacks.
type Gap struct {
	Figure
	Reason Reason
}

// Figure names a column for people. Several columns may share a Name.
type Figure struct{ Name, Column string }

// Now is the clock of Sample.Monotonic.
func Now() time.Duration { return time.Duration(bpf.Now()) }
