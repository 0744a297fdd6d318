package kineto

import (
	"bytes"
	"slices"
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
	for key, found := s.key(); found; key, found = s.key() {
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
			if e.scanArguments(s); s.malformed {
				return
			}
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
	for key, found := s.key(); found; key, found = s.key() {
		switch value := s.value(); string(key) {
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

// add takes complete events. The capitalised categories are those of 2021.
func (r *reader) add(e *rawEvent) {
	if string(e.phase) != "X" {
		return
	}
	switch string(e.category) {
	case "cpu_op", "Operator":
		r.addOperator(e, false)
	case "":
		if string(e.pid) == "CPU functions" {
			r.addOperator(e, false)
		}
	case "user_annotation":
		r.addOperator(e, true)
	case "cuda_runtime", "cuda_driver", "Runtime":
		r.addCall(e)
	case "kernel", "Kernel":
		r.addActivity(e, Kernel)
	case "gpu_memcpy", "Memcpy":
		r.addActivity(e, Copy)
	case "gpu_memset", "Memset":
		r.addActivity(e, Memset)
	}
}

func (r *reader) interval(e *rawEvent) (_ Interval, ok bool) {
	start, hasStart := nanoseconds(e.start)
	duration, hasDuration := nanoseconds(e.duration)
	if !hasStart || !hasDuration || duration > maxDuration {
		r.Malformed++
		return Interval{}, false
	}
	return Interval{start, start + duration}, true
}

func (r *reader) addOperator(e *rawEvent, isRange bool) {
	if when, ok := r.interval(e); ok && isRange {
		r.thread(e).Ranges.Add(Operator{when, r.name(e.name), r.collective(e)})
	} else if ok {
		r.thread(e).Operators.Add(Operator{when, r.name(e.name), r.collective(e)})
	}
}

// queries are in the names of the calls that neither launch nor wait, which are most. Others may have any
// name, since a Kineto that is older than its CUDA writes INVALID.
var queries = []string{"Get", "Query", "Record", "Capturing", "Attribute", "Occupancy", "WaitEvent", "Peek", "Elapsed"}

func (r *reader) addCall(e *rawEvent) {
	name := r.name(e.name)
	if r.isQuery[name] {
		return
	}
	if when, ok := r.interval(e); ok {
		r.thread(e).Calls.Add(Call{when, name, uint32(integer(e.correlation))})
	}
}

func (r *reader) addActivity(e *rawEvent, kind Kind) {
	if when, ok := r.interval(e); ok {
		r.Activities.Add(Activity{
			Interval:    when,
			Kind:        kind,
			Name:        r.name(e.name),
			Bytes:       max(integer(e.bytes), 0),
			Correlation: uint32(integer(e.correlation)),
			Stream:      int32(integer(e.stream)),
			Device:      int16(integer(e.device)),
			Collective:  r.collective(e),
		})
	}
}

func (r *reader) name(raw []byte) Name {
	raw = raw[:min(len(raw), maxNameBytes)]
	name, known := r.names[string(raw)]
	if !known {
		name = Name(len(r.Names))
		r.names[string(raw)] = name
		r.Names = append(r.Names, unescape(raw))
		isInName := func(part string) bool { return strings.Contains(r.Names[name], part) }
		r.isQuery = append(r.isQuery, slices.ContainsFunc(queries, isInName))
	}
	return name
}

// thread goes by the text of its ids, which may be strings or negative.
func (r *reader) thread(e *rawEvent) *Thread {
	r.threadKey = append(append(append(r.threadKey[:0], e.pid...), ' '), e.tid...)
	thread := r.threads[string(r.threadKey)]
	if thread != nil {
		return thread
	}
	thread = &Thread{PID: int32(integer(e.pid))}
	if len(r.Threads) == maxThreads {
		r.Malformed++
		return thread
	}
	r.threads[string(r.threadKey)] = thread
	r.Threads = append(r.Threads, thread)
	return thread
}

var elementBytes = map[string]int64{
	"Bool": 1, "Byte": 1, "Char": 1, "Short": 2, "Half": 2, "BFloat16": 2, "Int": 4, "Float": 4,
	"Long": 8, "Double": 8, "ComplexFloat": 8, "ComplexDouble": 16, "UInt16": 2, "UInt32": 4, "UInt64": 8,
}

func (r *reader) collective(e *rawEvent) uint32 {
	if len(e.collective) == 0 {
		return 0
	}
	const maxElements = 1 << 48
	width := elementBytes[string(e.dtype)]
	if bytes.HasPrefix(e.dtype, []byte("Float8")) {
		width = 1
	}
	c := Collective{
		Name:      r.Names[r.name(e.collective)],
		Bytes:     width * min(max(integer(e.inElements), integer(e.outElements), 0), maxElements),
		GroupSize: max(int32(integer(e.groupSize)), 0),
	}
	if r.collectives[c] == 0 {
		r.collectives[c] = uint32(len(r.Collectives))
		r.Collectives = append(r.Collectives, c)
	}
	return r.collectives[c]
}
