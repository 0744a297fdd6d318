package kineto

import (
	"bytes"
	"strings"
	"time"
)

const (
	// Templated kernels have names of a few thousand bytes.
	maxNameBytes = 16 << 10
	maxThreads   = 1 << 14
	maxDuration  = int64(30 * 24 * time.Hour)
)

// rawEvent points into the scanner's data.
type rawEvent struct {
	phase, category, name, pid, tid, start, duration []byte

	correlation, stream, device, bytes                    []byte
	collective, inElements, outElements, dtype, groupSize []byte
}

func (e *rawEvent) scan(s *scanner) {
	*e = rawEvent{}
	s.at++
	for !s.malformed {
		key, found := s.key()
		if !found {
			return
		}
		switch string(key) {
		case "ph":
			e.phase = s.value()
		case "cat":
			e.category = s.value()
		case "name":
			e.name = s.value()
		case "pid":
			e.pid = s.value()
		case "tid":
			e.tid = s.value()
		case "ts":
			e.start = s.value()
		case "dur":
			e.duration = s.value()
		case "args":
			e.scanArguments(s)
		default:
			s.value()
		}
	}
}

func (e *rawEvent) scanArguments(s *scanner) {
	if s.peek() != '{' {
		s.value()
		return
	}
	s.at++
	for {
		key, found := s.key()
		if !found {
			return
		}
		value := s.value()
		switch string(key) {
		case "correlation":
			e.correlation = value
		case "stream":
			e.stream = value
		case "device":
			e.device = value
		case "bytes":
			e.bytes = value
		case "Collective name":
			e.collective = value
		case "In msg nelems":
			e.inElements = value
		case "Out msg nelems":
			e.outElements = value
		case "dtype":
			e.dtype = value
		case "Group size":
			e.groupSize = value
		}
	}
}

// events fills a trace.
type events struct {
	*Trace
	names       map[string]Name
	collectives map[Collective]uint32
	threads     map[string]*Thread
	// kept says, by name, whether a call is one that gpuprof uses.
	kept      map[Name]bool
	threadKey []byte
}

func newEvents() *events {
	return &events{
		Trace:       &Trace{Cards: map[int16]string{}, Names: []string{""}, Collectives: []Collective{{}}},
		names:       map[string]Name{"": 0},
		collectives: map[Collective]uint32{},
		threads:     map[string]*Thread{},
		kept:        map[Name]bool{},
	}
}

// add takes complete events. The capitalised categories are those of 2021.
func (t *events) add(e *rawEvent) {
	if string(e.phase) != "X" {
		return
	}
	switch string(e.category) {
	case "cpu_op", "Operator":
		t.addOperator(e, false)
	case "":
		if string(e.pid) == "CPU functions" {
			t.addOperator(e, false)
		}
	case "user_annotation":
		t.addOperator(e, true)
	case "cuda_runtime", "cuda_driver", "Runtime":
		t.addCall(e)
	case "kernel", "Kernel":
		t.addActivity(e, Kernel)
	case "gpu_memcpy", "Memcpy":
		t.addActivity(e, Copy)
	case "gpu_memset", "Memset":
		t.addActivity(e, Memset)
	}
}

func (t *events) interval(e *rawEvent) (_ Interval, ok bool) {
	start, hasStart := nanoseconds(e.start)
	duration, hasDuration := nanoseconds(e.duration)
	if !hasStart || !hasDuration || duration > maxDuration {
		t.Malformed++
		return Interval{}, false
	}
	return Interval{start, start + duration}, true
}

func (t *events) addOperator(e *rawEvent, isRange bool) {
	when, ok := t.interval(e)
	if !ok {
		return
	}
	thread, operator := t.thread(e), Operator{when, t.name(e.name), t.collective(e)}
	if isRange {
		thread.Ranges.Add(operator)
	} else {
		thread.Operators.Add(operator)
	}
}

func (t *events) addCall(e *rawEvent) {
	name := t.name(e.name)
	kept, known := t.kept[name]
	if !known {
		kept = !isQuery(t.Names[name])
		t.kept[name] = kept
	}
	if !kept {
		return
	}
	if when, ok := t.interval(e); ok {
		t.thread(e).Calls.Add(Call{when, name, uint32(integer(e.correlation))})
	}
}

// isQuery is true of the calls that neither launch nor wait, which are most. Others may have any
// name, since a Kineto that is older than its CUDA writes INVALID.
func isQuery(function string) bool {
	for _, part := range []string{"Get", "Query", "Record", "Capturing", "Attribute", "Occupancy", "WaitEvent", "Peek", "Elapsed"} {
		if strings.Contains(function, part) {
			return true
		}
	}
	return false
}

func (t *events) addActivity(e *rawEvent, kind Kind) {
	when, ok := t.interval(e)
	if !ok {
		return
	}
	t.Activities.Add(Activity{
		Interval:    when,
		Kind:        kind,
		Name:        t.name(e.name),
		Bytes:       max(integer(e.bytes), 0),
		Correlation: uint32(integer(e.correlation)),
		Stream:      int32(integer(e.stream)),
		Device:      int16(integer(e.device)),
		Collective:  t.collective(e),
	})
}

func (t *events) name(raw []byte) Name {
	raw = raw[:min(len(raw), maxNameBytes)]
	name, known := t.names[string(raw)]
	if !known {
		name = Name(len(t.Names))
		t.names[string(raw)] = name
		t.Names = append(t.Names, unescape(raw))
	}
	return name
}

// thread goes by the text of its ids, which may be strings or negative.
func (t *events) thread(e *rawEvent) *Thread {
	t.threadKey = append(append(append(t.threadKey[:0], e.pid...), ' '), e.tid...)
	thread := t.threads[string(t.threadKey)]
	if thread != nil {
		return thread
	}
	thread = &Thread{PID: int32(integer(e.pid))}
	if len(t.Threads) == maxThreads {
		t.Malformed++
		return thread
	}
	t.threads[string(t.threadKey)] = thread
	t.Threads = append(t.Threads, thread)
	return thread
}

var elementBytes = map[string]int64{
	"Bool": 1, "Byte": 1, "Char": 1, "Short": 2, "Half": 2, "BFloat16": 2, "Int": 4, "Float": 4,
	"Long": 8, "Double": 8, "ComplexFloat": 8, "ComplexDouble": 16, "UInt16": 2, "UInt32": 4, "UInt64": 8,
}

func (t *events) collective(e *rawEvent) uint32 {
	if len(e.collective) == 0 {
		return 0
	}
	const maxElements = 1 << 48
	width := elementBytes[string(e.dtype)]
	if bytes.HasPrefix(e.dtype, []byte("Float8")) {
		width = 1
	}
	c := Collective{
		Name:      t.Names[t.name(e.collective)],
		Bytes:     width * min(max(integer(e.inElements), integer(e.outElements), 0), maxElements),
		GroupSize: max(int32(integer(e.groupSize)), 0),
	}
	if t.collectives[c] == 0 {
		t.collectives[c] = uint32(len(t.Collectives))
		t.Collectives = append(t.Collectives, c)
	}
	return t.collectives[c]
}
