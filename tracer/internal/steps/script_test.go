package steps

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	ms         = int64(time.Millisecond)
	mainThread = event.MainThread
	tickEvery  = 200 * ms
)

var (
	epoch      = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	origin     = trace.Origin{RunID: "run", Host: "node"}
	activities = map[string]event.Activity{
		"fetch": event.Fetch, "backward": event.Backward, "step": event.Optimizer, "sync": event.GPUWait,
		"comm": event.Comm, "zero": event.ZeroGrad, "forward": event.Forward, "replay": event.GraphLaunch,
		"iter": event.Fetch, "jit": event.Compiled, "graph": event.Replay, "reducing": event.Reducing,
		"save": event.Checkpoint, "make": event.Fetch, "pass": event.ForwardPass, "row": event.Step, "eval": event.Eval,
	}
)

// play turns a script into the events of one process. Numbers are milliseconds.
//
//	5                          time passes
//	fetch:5 backward:5 step:5  an activity
//	step{ … }step              an activity with others inside
//	sync:5 comm:5              a wait
//	zero forward replay        an instant
//	call:API cost:5 sampled:5  a call or a probe cost, just after the last mark
//	save:5 make:5 pass:5       a checkpoint, a declared fetch, a declared forward pass
//	row{ }row eval{ }eval      a declared step or evaluation
//	[NAME ] value:NAME         a named range, and a value
//	use:2                      the hook says which optimizer updates next, or with 0 that there is one
//	iter:5                     a loader's iterator is made
//	join                       the process was running already
//	gap                        lost events
//
// These need a card:
//
//	run:5                      work is launched, which takes the host 1 ms and the card 5
//	drain                      the host waits for the card, which only the probes see, after the word root
//	stamp:all stamp:ends       from now on, the marks that get a stamp; or stamp:none
//	lose mute                  the answer to the last stamp is lost, or every answer from now on
//	graph{ }graph graphed      a graph's replay, and the end of its capture
//	reducing                   DDP starts to wait for its gradients
//	unseen:5                   the hook takes the card to be so much less behind, until its queue runs empty
//	lag:5                      a reading about this moment
//	launched:3 waited:5        the hook's library has counted launches, or has joined the waits that end now
//
// A word that ends in @N happens on thread N.
func play(script string) (events []event.Event) {
	var now int64
	var gpu card
	for word := range strings.FieldsSeq(script) {
		word, other, _ := strings.Cut(word, "@")
		thread := uint32(mainThread)
		if other != "" {
			thread = uint32(number(other))
		}
		name, value, timed := strings.Cut(word, ":")
		activity, known := activities[strings.Trim(name, "{}")]
		emit := func(e event.Event) {
			e.Time, e.PID, e.Thread, e.Activity = now, 100, thread, activity
			if e.Declared = slices.Contains([]string{"make", "jit", "}row", "waited"}, name); strings.ContainsAny(name, "[]") {
				e.Activity = event.Named
			}
			events = append(events, gpu.answers(now)...)
			// A phase of no length is one that a graph holds.
			e.Timed = value != "0" && gpu.stamp(e)
			events = append(events, e)
		}
		switch {
		case name == "run":
			gpu.idleAt, now = max(gpu.idleAt, now)+nanos(value), now+ms
		case name == "drain":
			wait := max(gpu.idleAt-now, 0)
			if now, activity = now+wait, event.GPUWait; gpu.isProbed {
				emit(event.Event{Kind: event.Blocked, Duration: wait})
			}
		case name == "root":
			gpu.isProbed = true
		case name == "stamp":
			gpu.stamps = value
		case name == "unseen":
			gpu.unseen = nanos(value)
		case name == "lose":
			gpu.unread = gpu.unread[:len(gpu.unread)-1]
		case name == "mute":
			gpu.isMute = true
		case name == "graphed":
			emit(event.Event{Kind: event.Graphed})
		case name == "lag":
			emit(lagOf(now, nanos(value)))
		case name == "launched":
			emit(event.Event{Kind: event.Reading, Name: "launches", At: now, Value: float64(number(value))})
		case name == "waited":
			activity = event.GPUWait
			emit(event.Event{Kind: event.Blocked, Duration: nanos(value)})
		case name == "gap":
			emit(event.Event{Kind: event.Gap})
		case name == "join":
			emit(event.Event{Kind: event.Joined})
		case name == "use":
			emit(event.Event{Kind: event.UsesOptimizer, Optimizer: int64(number(value))})
		case name == "value":
			emit(event.Event{Kind: event.Reported, Name: value})
		case word[0] == '[':
			emit(event.Event{Kind: event.Begin, Name: strings.ReplaceAll(word[1:], "~", " ")})
		case word[0] == ']':
			emit(event.Event{Kind: event.End, Name: word[1:]})
		case name == "call":
			emit(event.Event{Kind: event.Called, Calls: &trace.Call{API: value, Count: 1, Coverage: 1}})
		case name == "cost" || name == "sampled":
			emit(event.Event{Kind: event.Cost, CostNS: nanos(value), Sampled: name == "sampled"})
		case !known:
			now += nanos(word)
		case activity == event.GPUWait || activity == event.Comm || activity == event.Checkpoint || name == "iter":
			now += nanos(value)
			emit(event.Event{Kind: event.Blocked, Duration: nanos(value)})
		case name[0] == '}':
			emit(event.Event{Kind: event.End})
		case timed:
			emit(event.Event{Kind: event.Begin})
			now += nanos(value)
			emit(event.Event{Kind: event.End})
		default:
			emit(event.Event{Kind: event.Begin})
		}
	}
	return append(append(events, gpu.answers(now)...), event.Event{Kind: event.Exit, PID: 100, Time: now})
}

// card is a GPU with one queue, and the hook that stamps marks on it.
type card struct {
	idleAt, unseen   int64
	stamps           string
	unread           []event.Event
	awaitsUpdate     bool
	isProbed, isMute bool
}

func lagOf(mark, lag int64) event.Event {
	return event.Event{Kind: event.Reading, PID: 100, Name: trace.GPULag, At: mark, Value: float64(lag)}
}

// stamp reports whether a mark gets one.
func (c *card) stamp(e event.Event) bool {
	mayEndStep := e.Kind == event.Graphed
	switch {
	case e.Kind == event.Begin && e.Activity == event.Fetch:
		mayEndStep, c.awaitsUpdate = c.awaitsUpdate, true
	case e.Kind == event.End && slices.Contains([]event.Activity{event.Optimizer, event.Step, event.Replay}, e.Activity):
		mayEndStep, c.awaitsUpdate = true, false
	}
	isBracket := (e.Kind == event.Begin || e.Kind == event.End) && e.Activity != event.ZeroGrad
	isTimed := c.stamps == "all" && (isBracket || mayEndStep) || c.stamps == "ends" && mayEndStep
	if isTimed {
		lag := max(c.idleAt-e.Time, 0)
		if shift := c.unseen - lag; shift > 0 {
			c.unread = append(c.unread, event.Event{Kind: event.Reading, PID: 100, Name: clockShift, Value: float64(shift)})
			c.unseen = lag
		}
		c.unread = append(c.unread, lagOf(e.Time, lag-c.unseen))
	}
	return isTimed
}

// answers tells of the stamps that the card has passed. The hook looks only at a mark, and at exit.
func (c *card) answers(now int64) (readings []event.Event) {
	for ; !c.isMute && len(c.unread) > 0 && c.unread[0].At+int64(c.unread[0].Value) <= now; c.unread = c.unread[1:] {
		c.unread[0].Time = now
		readings = append(readings, c.unread[0])
	}
	return readings
}

func number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		panic(err)
	}
	return value
}

func nanos(millis string) int64 { return int64(number(millis) * 1e6) }

func times(n int, script string) string { return strings.Repeat(" "+script+" ", n) }

// ticking adds the ticks that a live source would.
func ticking(events []event.Event) (ticked []event.Event) {
	next := tickEvery
	for _, e := range events {
		for ; next <= e.Time; next += tickEvery {
			ticked = append(ticked, event.Event{Kind: event.Tick, Time: next})
		}
		ticked = append(ticked, e)
	}
	return ticked
}

func build(events []event.Event) (trace.Rows, Stats) {
	b := NewBuilder(origin, epoch)
	for _, e := range events {
		b.Add(e)
	}
	b.Finish()
	return b.Take(), b.Stats()
}

func millis(ns int64) string { return strconv.FormatFloat(float64(ns)/1e6, 'f', -1, 64) }

// describe gives a line for each run of like steps, with the phases that are not null.
func describe(steps []trace.Step) []string {
	return runsOf(steps, func(s *trace.Step) string { return s.Kind + figures(s.Phases()) })
}

// describeDevice is describe on the GPU's clock, with each step's duration first.
func describeDevice(steps []trace.Step) []string {
	return runsOf(steps, func(s *trace.Step) string {
		return s.Kind + figures([]trace.Phase{{Name: "all", NS: s.DeviceDurationNS}}) + figures(s.DevicePhases())
	})
}

func figures(phases []trace.Phase) (text string) {
	for _, phase := range phases {
		if phase.NS != nil {
			text += " " + phase.Name + "=" + millis(*phase.NS)
		}
	}
	return text
}

func runsOf(steps []trace.Step, lineOf func(*trace.Step) string) (lines []string) {
	previous, repeats := "", 0
	for _, s := range steps {
		line := lineOf(&s)
		if line == previous && repeats > 0 {
			repeats++
			lines[len(lines)-1] = fmt.Sprintf("%d× %s", repeats, line)
			continue
		}
		lines, previous, repeats = append(lines, line), line, 1
	}
	return lines
}
