// Package kineto reads the traces that torch.profiler writes, from 2021 on, as a stream.
// It keeps a few dozen bytes of each event that gpuprof uses.
package kineto

import (
	"slices"

	"k8s.io/utils/ptr"
)

// Trace is one file. Times are nanoseconds since BaseNS.
type Trace struct {
	BaseNS int64
	// Host is empty, and Rank and WorldSize are nil, unless the trace says.
	Host            string
	Rank, WorldSize *int32
	// Cards names the node's devices by number.
	Cards map[int16]string
	// UsesCard is what the Python hook says of the process. It is nil in other traces.
	UsesCard *bool

	// Names has the text of each Name. The first is empty.
	Names      []string
	Threads    []*Thread
	Activities List[Activity]
	// Collectives has those that events refer to by their place. The first is the zero value, for none.
	Collectives []Collective

	// Truncated says that the file ends before its events do. Malformed counts the events that could not be read.
	Truncated bool
	Malformed int64
}

// LacksCUDA is true of a trace that has no call and no activity, though its process did or could use a card.
func (t *Trace) LacksCUDA() bool {
	hasCalls := func(thread *Thread) bool { return thread.Calls.Len() > 0 }
	if t.Activities.Len() > 0 || slices.ContainsFunc(t.Threads, hasCalls) {
		return false
	}
	return ptr.Deref(t.UsesCard, len(t.Cards) > 0)
}

// Name is a place in Trace.Names.
type Name uint32

// Interval is a stretch of time.
type Interval struct{ Start, End int64 }

// When lets code be generic over the events that have one.
func (i Interval) When() Interval { return i }

// Duration is its length.
func (i Interval) Duration() int64 { return i.End - i.Start }

// Thread is what one of the host's threads did, in the order of the file.
type Thread struct {
	PID int32
	// Ranges are those of record_function.
	Operators, Ranges List[Operator]
	Calls             List[Call]
}

// Operator is a call of a PyTorch operator, or a range.
type Operator struct {
	Interval
	Name       Name
	Collective uint32
}

// Call is a call to CUDA that launches, copies, allocates, frees or waits.
type Call struct {
	Interval
	Name        Name
	Correlation uint32
}

// Kind says what an activity is.
type Kind uint8

const (
	Kernel Kind = iota
	Copy
	Memset
)

// Activity is something that a card ran. Its Correlation is that of the call that launched it.
type Activity struct {
	Interval
	Bytes       int64
	Name        Name
	Correlation uint32
	Stream      int32
	Collective  uint32
	Device      int16
	Kind        Kind

	// The rest is for the caller to fill in.
	Launched  bool
	Operator  Name
	Launch    Interval
	ExposedNS int64
}

// Collective is what an event says of one. Its numbers are 0 where it says nothing.
type Collective struct {
	Name string
	// Bytes is the larger of its input and its output.
	Bytes     int64
	GroupSize int32
}
