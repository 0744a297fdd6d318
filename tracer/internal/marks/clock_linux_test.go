package marks

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// marks closes the rig and gives its events in the queue's order, less what differs between a ring and the pipe.
func (r *rig) marks() (marks []event.Event) {
	r.Close()
	for _, e := range r.events {
		if e.PID, e.CostNS = 0, 0; e.Kind != event.Start {
			marks = append(marks, e)
		}
	}
	return marks
}

func TestTheClocksMarksAreTheSameByRingAndPipe(t *testing.T) {
	for text, want := range map[string]event.Event{
		"begin_replay":       {Kind: event.Begin, Activity: event.Replay},
		"end_replay":         {Kind: event.End, Activity: event.Replay},
		"reducing":           {Kind: event.Begin, Activity: event.Reducing},
		"graphed":            {Kind: event.Graphed},
		"timed begin_replay": {Kind: event.Begin, Activity: event.Replay, Timed: true},
		"timed end_replay":   {Kind: event.End, Activity: event.Replay, Timed: true},
		"timed reducing":     {Kind: event.Begin, Activity: event.Reducing, Timed: true},
		"timed graphed":      {Kind: event.Graphed, Timed: true},
		"timed jax step":     {Kind: event.End, Activity: event.Step, Timed: true},
		"timed open mine":    {Kind: event.Begin, Activity: event.Named, Name: "mine", Timed: true},
		"timed begin comm":   {Kind: event.Waiting, Activity: event.Comm, Declared: true, Timed: true},
	} {
		r, shared := ringRig(t)
		r.send(fmt.Sprintf("10 P %s\n", text))
		bare, isTimed := strings.CutPrefix(text, "timed ")
		copy(shared.texts[1][:], bare)
		shared.store(1, 10, 1|map[bool]uint32{true: timedFlag}[isTimed])
		r.send("")
		if want.Time = 10; !slices.Equal(r.marks(), []event.Event{want, want}) {
			t.Errorf("%s: got %+v with %+v", text, r.events, r.status)
		}
	}
}

func TestTheTimedFlagIsOfOneMarkOnly(t *testing.T) {
	r, shared := ringRig(t)
	copy(shared.texts[1][:], "reducing")
	shared.store(1, 10, 1|timedFlag)
	shared.store(2, 20, 1)
	r.send("")
	if got := r.marks(); len(got) != 2 || !got[0].Timed || got[1].Timed {
		t.Errorf("got %+v", got)
	}
}

func TestBadLinesOfTheClockAreRefused(t *testing.T) {
	for _, text := range []string{
		"timed", "timed timed step", "timed value loss 1", "timed total 3", "timed reading gpu_lag_ns 5 7",
		"reading", "reading gpu_lag_ns", "reading gpu_lag_ns 5", "reading gpu_lag_ns 5 -1", "reading gpu_lag_ns 5 1.5",
		"reading gpu_lag_ns 5 7 9", fmt.Sprint("reading gpu_lag_ns 5 ", 1<<53),
	} {
		if l, err := parse("10 1 " + text); err == nil {
			t.Errorf("%q gave %+v", text, l)
		}
	}
}

// storeLag takes the text numbered 2.
func (m *sharedMemory) storeLag(sequence uint64, sent, about, lag int64, flags uint32) {
	copy(m.texts[2][:], "reading "+trace.GPULag)
	m.slots[sequence%slots].value.Store(lag)
	m.slots[sequence%slots].about.Store(about)
	m.store(sequence, sent, 2|flags)
}

func TestBadSlotsOfTheClockAreRefused(t *testing.T) {
	r, shared := ringRig(t)
	shared.storeLag(1, 20, 10, -1, 0)
	shared.storeLag(2, 20, 10, 1<<53, 0)
	shared.storeLag(3, 20, 10, 7, timedFlag)
	r.send("")
	if got := r.marks(); len(got) > 0 || r.status.Malformed != 3 {
		t.Errorf("got %+v with %+v", got, r.status)
	}
}

func TestAReadingComesByThePipe(t *testing.T) {
	r := newRig(t, t.TempDir())
	r.send("30 P reading gpu_lag_ns 10 7\n")
	want := event.Event{Time: 30, Kind: event.Reading, Name: trace.GPULag, At: 10, Value: 7}
	if got := r.marks(); !slices.Equal(got, []event.Event{want}) {
		t.Errorf("got %+v", got)
	}
}

// The step builder gives up on a stamp once a later one is answered, and cannot answer one that it has yet to see.
func TestReadingsInARingFollowTheirMarksInOrder(t *testing.T) {
	r, shared := ringRig(t)
	copy(shared.texts[1][:], "step")
	// The hook moves from the pipe to the ring between two readings.
	shared.storeLag(1, 22, 15, 2, 0)
	shared.store(2, 30, 1|timedFlag)
	shared.storeLag(3, 35, 30, 3, 0)
	// A mark with no number goes by the pipe, and its reading by the ring.
	shared.storeLag(4, 45, 40, 4, 0)
	// JAX's watcher may get its slot before the mark does.
	shared.storeLag(5, 55, 50, 5, 0)
	shared.store(6, 50, 1|timedFlag)
	r.send(fmt.Sprintf("10 %d timed step\n15 %[1]d timed step\n21 %[1]d reading gpu_lag_ns 10 1\n40 %[1]d timed step\n",
		os.Getpid()))
	var got []string
	for _, e := range r.marks() {
		if e.Kind == event.Reading {
			got = append(got, fmt.Sprint(e.At, "+", e.Value))
		} else {
			got = append(got, fmt.Sprint(e.Time))
		}
	}
	if want := strings.Fields("10 15 10+1 15+2 30 30+3 40 40+4 50 50+5"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
