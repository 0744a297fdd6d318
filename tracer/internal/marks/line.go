// Package marks is the source of events that a job sends itself, as lines on a
// named pipe. docs/marks.md has the protocol. The Python hook speaks it too, with
// a few verbs of its own, and then moves its marks to a ring in shared memory.
package marks

import (
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Only a line that ends in one of the hook's JSON notes may be over maxLineBytes.
const maxLineBytes, maxNoteBytes = 512, 4096

// identity is a process as it sees itself. Its namespace is 0 if it did not say.
type identity struct {
	pid       int32
	namespace uint64
}

// line is one mark. Its event has no PID yet, and its Time is on the sender's clock.
type line struct {
	from identity
	event.Event
	// notice is the verb of a line that is no event, and number and Name are its arguments.
	notice string
	number int64
	// isInferred says that the hook has made the mark from a JAX loop's calls. The job's own steps overrule those.
	isInferred bool
	// capture has the plan of a notice about one and, once that has ended, its steps, start, first mark and pause.
	capture *[5]int64
}

var phases = map[string]event.Activity{
	"data": event.Fetch, "forward": event.ForwardPass, "backward": event.Backward, "optimizer": event.Optimizer,
	"comm": event.Comm, "gpu_wait": event.GPUWait, "checkpoint": event.Checkpoint, "eval": event.Eval, "step": event.Step,
}

var (
	errLong   = errors.New("is too long")
	errSender = errors.New("does not start with a time in nanoseconds and a process id")
	errVerb   = errors.New("is none of step, begin NAME, end NAME, value NAME NUMBER and total STEPS")
)

func parse(text string) (l line, err error) {
	if len(text) > maxNoteBytes || len(text) > maxLineBytes && !hasNote(text) {
		return l, errLong
	}
	time, rest := word(text)
	sender, rest := word(rest)
	if l.Time, err = strconv.ParseInt(time, 10, 64); err != nil || !l.setSender(sender) {
		return l, errSender
	}
	// Only in a ring does a reading's text lack its numbers.
	if !l.setMark(word(rest)) || l.Kind == event.Reading && l.At == 0 {
		return l, errVerb
	}
	return l, nil
}

func hasNote(text string) bool {
	_, rest := word(text)
	_, rest = word(rest)
	verb, _ := word(rest)
	return verb == "out_of_memory" || verb == "card"
}

const spaces = " \t\r"

func word(text string) (first, rest string) {
	text = strings.Trim(text, spaces)
	if at := strings.IndexAny(text, spaces); at >= 0 {
		return text[:at], strings.TrimLeft(text[at:], spaces)
	}
	return text, ""
}

// setSender reads PID[.THREAD][@NAMESPACE].
func (l *line) setSender(text string) bool {
	text, namespace, contained := strings.Cut(text, "@")
	text, thread, threaded := strings.Cut(text, ".")
	pid, err := strconv.ParseUint(text, 10, 31)
	id := pid
	if err == nil && threaded {
		id, err = strconv.ParseUint(thread, 10, 32)
	}
	if err == nil && contained {
		l.from.namespace, err = strconv.ParseUint(namespace, 10, 64)
	}
	l.from.pid, l.Thread = int32(pid), uint32(id)
	if id == pid {
		l.Thread = event.MainThread
	}
	return err == nil
}

func (l *line) setMark(verb, argument string) bool {
	var err error
	l.Kind = event.End
	if verb == "begin" || verb == "open" || verb == "dispatch" || verb == "begin_replay" || verb == "reducing" {
		l.Kind = event.Begin
	}
	switch verb {
	case "step":
		l.Activity = event.Step
		return argument == ""
	case "begin", "end":
		l.Activity, l.Declared = phases[argument]
		if !l.Declared {
			l.Activity, l.Name = event.Named, event.CleanName([]byte(argument))
		}
		return argument != ""
	case "value":
		at := strings.LastIndexAny(argument, spaces)
		l.Kind, l.Name = event.Reported, event.CleanName([]byte(strings.TrimRight(argument[:max(at, 0)], spaces)))
		l.Value, err = strconv.ParseFloat(argument[at+1:], 64)
		return err == nil && l.Name != ""
	case "total", "called", "worker", "anchor", "ring":
		l.notice = verb
		return setCount(&l.number, argument)

	// These, and called, worker, anchor and ring, are the hook's.
	case "open", "close":
		l.Activity = event.OfRange(argument)
		if l.Activity == event.Named {
			l.Name = event.CleanName([]byte(argument))
		}
	case "optimizer":
		l.Kind = event.UsesOptimizer
		return setCount(&l.Optimizer, argument)
	case "loading":
		l.Kind, l.Activity = event.Blocked, event.Fetch
		return setCount(&l.Duration, argument)
	case "waited":
		l.Kind, l.Activity, l.Declared = event.Blocked, event.GPUWait, true
	case "jax":
		verb, argument = word(argument)
		l.isInferred = true
		return verb != "jax" && l.setMark(verb, argument) && l.notice == ""
	case "timed":
		verb, argument = word(argument)
		l.Timed = true
		return verb != "timed" && l.setMark(verb, argument) && l.canBeTimed()
	case "begin_replay", "end_replay":
		l.Activity = event.Replay
	case "graphed":
		l.Kind = event.Graphed
	case "reducing":
		l.Activity = event.Reducing
	case "reading":
		return l.setReading(argument)
	case "dispatch", "dispatched":
		l.Activity, l.Declared = event.Compiled, true
	case "rank":
		rank, size := word(argument)
		own, badRank := strconv.ParseUint(rank, 10, 31)
		all, badSize := strconv.ParseUint(size, 10, 31)
		l.notice, l.Rank, l.number = verb, new(int32(own)), int64(all)
		return badRank == nil && badSize == nil && own < all
	case "cost":
		l.Kind = event.Cost
		return setCount(&l.CostNS, argument) && l.CostNS < math.MaxInt64>>24
	case "refused":
		number, why := word(argument)
		l.notice, l.Name = verb, strings.ToValidUTF8(why, "?")
		return setCount(&l.number, number)
	case "capturing", "captured":
		l.notice = verb
		return l.setCapture(argument)
	case "out_of_memory":
		l.notice, l.Kind, l.Shortage = verb, event.RanOut, &event.Shortage{}
		return json.Unmarshal([]byte(argument), l.Shortage) == nil && l.Shortage.Count > 0
	case "card":
		l.notice, l.Kind, l.Context = verb, event.HasContext, &trace.CardContext{}
		return json.Unmarshal([]byte(argument), l.Context) == nil
	case "hooked", "unhooked", "failed", "context":
		l.notice, l.Name = verb, strings.ToValidUTF8(argument, "?")
	default:
		return false
	}
	return true
}

// setCount reads a whole number that is not negative.
func setCount(count *int64, text string) bool {
	number, err := strconv.ParseUint(text, 10, 63)
	*count = int64(number)
	return err == nil
}

func (l *line) canBeTimed() bool {
	return l.notice == "" && (l.Kind == event.Begin || l.Kind == event.End || l.Kind == event.Graphed)
}

// setReading reads NAME AT VALUE. A ring has only the name as text.
func (l *line) setReading(arguments string) bool {
	name, numbers := word(arguments)
	l.Kind, l.Name = event.Reading, event.CleanName([]byte(name))
	if numbers == "" {
		return name != ""
	}
	at, value := word(numbers)
	time, badTime := strconv.ParseInt(at, 10, 64)
	number, badValue := strconv.ParseInt(value, 10, 64)
	return badTime == nil && badValue == nil && l.setValue(time, number)
}

// setValue refuses what a float64 would round. No figure is negative.
func (l *line) setValue(at, value int64) bool {
	l.At, l.Value = at, float64(value)
	return value >= 0 && value < 1<<53
}

func (l *line) setCapture(arguments string) bool {
	l.capture = &[5]int64{}
	for i := range l.capture {
		var text string
		text, arguments = word(arguments)
		if !setCount(&l.capture[i], text) {
			return i == 1 && l.notice == "capturing"
		}
	}
	l.Name = strings.ToValidUTF8(arguments, "?")
	return true
}
