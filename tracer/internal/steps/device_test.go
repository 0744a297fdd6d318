package steps

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"pgregory.net/rapid"
)

const (
	passes  = " run:30 backward{ run:60 }backward "
	updates = " step{ run:4 }step "
	onCard  = " fetch:2 zero" + passes + updates
	logs    = " drain 1 "
	// The card is idle as the first step starts, and after a log. Otherwise it hides the fetch.
	firstRow  = "train all=96 data=2 forward=30 backward=60 optimizer=4 other=0"
	loggedRow = "train all=97 data=2 forward=30 backward=60 optimizer=4 other=1"
	queuedRow = "train all=94 data=0 forward=30 backward=60 optimizer=4 other=0"

	reduces    = " fetch:2 run:30 backward{ run:60 reducing run:25 }backward" + updates
	reducedRow = "train all=119 data=0 forward=30 backward=60 optimizer=4 comm=25 other=0"
	wholeGraph = " fetch:2 graph{ run:94 }graph backward:0 step:0 "
	jitted     = " make:2 jit{ run:50 }jit }row "
)

// Each script starts with every mark stamped, and ends with a wait for the card.
var deviceRules = []struct {
	name, script string
	want         []string
}{
	{"a wait in each step", times(3, onCard+logs), []string{firstRow, "2× " + loggedRow}},
	{"a wait in every tenth", times(2, times(10, onCard)+logs), []string{
		firstRow, "9× " + queuedRow, loggedRow, "9× " + queuedRow}},
	{"no wait", times(30, onCard), []string{firstRow, "29× " + queuedRow}},
	{"a queue that is minutes deep",
		times(3, "fetch:2 run:40000 backward{ run:40000 }backward"+updates) + times(300, "1000 value:loss"), []string{
			"train all=80006 data=2 forward=40000 backward=40000 optimizer=4 other=0",
			"2× train all=80004 data=0 forward=40000 backward=40000 optimizer=4 other=0"}},
	{"hidden loading", times(3, "fetch:50 drain"+passes+updates), []string{
		"train all=144 data=50 forward=30 backward=60 optimizer=4 other=0", "2× " + queuedRow}},
	{"exposed loading", times(3, "fetch:50"+passes+updates+logs), []string{
		"train all=144 data=50 forward=30 backward=60 optimizer=4 other=0",
		"2× train all=145 data=50 forward=30 backward=60 optimizer=4 other=1"}},
	{"loading that is partly hidden", onCard + times(2, "fetch:100"+passes+updates), []string{
		firstRow, "2× train all=103 data=9 forward=30 backward=60 optimizer=4 other=0"}},
	{"making an iterator needs no stamp", onCard + logs + "iter:20 1" + onCard, []string{
		firstRow, "train all=118 data=22 forward=30 backward=60 optimizer=4 other=2"}},
	{"nor does a checkpoint", onCard + "1 save:200 1" + onCard, []string{
		"train all=96 data=2 forward=30 backward=60 optimizer=4 checkpoint=0 other=0",
		"train all=207 data=2 forward=30 backward=60 optimizer=4 checkpoint=110 other=1"}},
	{"accumulation", times(2, times(4, "fetch:2"+passes)+updates), []string{
		"train all=366 data=2 forward=120 backward=240 optimizer=4 other=0",
		"train all=364 data=0 forward=120 backward=240 optimizer=4 other=0"}},
	{"clipping is other", onCard + "fetch:2" + passes + "run:7" + updates, []string{
		firstRow, "train all=101 data=0 forward=30 backward=60 optimizer=4 other=7"}},
	{"work that was queued before the first mark", "run:2001 unseen:2000" + times(2, times(3, onCard)+logs), []string{
		"3× " + queuedRow, loggedRow, "2× " + queuedRow}},
	{"the next batch is fetched between the passes",
		onCard + times(2, "run:30 fetch:2 backward{ run:60 }backward"+updates), []string{firstRow, "2× " + queuedRow}},
	{"work between steps is not forward", onCard + "run:30" + onCard, []string{
		firstRow, "train all=124 data=0 forward=30 backward=60 optimizer=4 other=30"}},
	{"CUDA starts in the first step", "stamp:none fetch:2 stamp:all" + passes + updates + onCard, []string{
		"train all=96", queuedRow}},

	{"DDP", onCard + times(2, reduces), []string{firstRow, "2× " + reducedRow}},
	{"DDP with accumulation", onCard + "fetch:2" + passes + reduces, []string{
		firstRow, "train all=209 data=0 forward=60 backward=120 optimizer=4 comm=25 other=0"}},
	{"a pass after the one that reduced",
		onCard + "fetch:2 run:30 backward{ run:60 reducing run:25 }backward" + passes + updates, []string{
			firstRow, "train all=209 data=0 forward=60 backward=120 optimizer=4 comm=25 other=0"}},
	{"a collective that only the probes see", onCard + "fetch:2 1 comm:5" + passes + updates, []string{
		firstRow, queuedRow}},

	{"unsampled steps", onCard + "stamp:ends" + times(3, onCard) + logs + onCard + "stamp:all" + onCard, []string{
		firstRow, "3× train all=94", "train all=97", queuedRow}},
	{"sampling that stops within a step", onCard + "fetch:2 stamp:ends" + passes + updates, []string{
		firstRow, "train all=94"}},
	{"no stamps", "stamp:none" + times(2, onCard), []string{"2× train"}},

	{"a graph of the whole step", times(3, wholeGraph), []string{
		"train all=96 data=2 optimizer=0 graph=94 other=0", "2× train all=94 data=0 optimizer=0 graph=94 other=0"}},
	{"a graph of the passes", onCard + times(2, "fetch:2 graph{ run:90 }graph backward:0"+updates), []string{
		firstRow, "2× train all=94 data=0 optimizer=4 graph=90 other=0"}},
	{"a capture is in no step", onCard + "drain 500 graphed 1" + wholeGraph, []string{
		firstRow, "train all=97 data=2 optimizer=0 graph=94 other=1"}},
	{"unless that has begun", onCard + "fetch:2 drain 500 graphed graph{ run:94 }graph backward:0 step:0", []string{
		firstRow, "train all=594 data=0 optimizer=0 graph=594 other=0"}},

	{"JAX, once it has run ahead", "stamp:none }row" + times(2, jitted) + "stamp:ends" + times(4, jitted), []string{
		"3× train", "3× train all=50"}},
	{"JAX's work has no phases", "}row" + times(2, jitted), []string{"train all=52", "train all=50"}},

	{"evaluation", onCard + times(3, "fetch:2 run:30 2") + onCard, []string{
		firstRow, "3× eval all=30 data=0 forward=30 backward=0 optimizer=0 other=0", queuedRow}},
	{"unsampled evaluation", onCard + "stamp:ends" + times(3, "fetch:2 run:30 2") + onCard, []string{
		firstRow, "3× eval all=30", "train all=94"}},
	{"declared evaluation", onCard + "eval{ run:30 }eval" + onCard, []string{
		firstRow, "eval all=30 data=0 forward=30 backward=0 optimizer=0 other=0", queuedRow}},

	{"a lost answer within a step", onCard + "fetch:2" + passes + "lose 1" + updates + onCard, []string{
		firstRow, "train all=94", queuedRow}},
	{"a lost answer at the end of a step", times(2, onCard) + "lose 1" + times(2, onCard), []string{
		firstRow, "2× train", queuedRow}},
	{"a lost answer at the end of a batch", onCard + "fetch:2 run:30 2 fetch{ lose 2 }fetch run:30 2" + onCard, []string{
		firstRow, "2× eval", queuedRow}},
	{"a long step waits longer for its answer", "fetch:2 backward:100000" + updates + "60000", []string{
		"train all=100006 data=2 forward=0 backward=100000 optimizer=4 other=0"}},
	{"a lost answer at the very start", "run:50 fetch{ lose 2 }fetch" + passes + updates + onCard, []string{
		"train", queuedRow}},
	{"a lost answer does not make comm backward",
		onCard + "fetch:2 run:30 backward{ run:60 reducing lose run:25 }backward" + updates, []string{
			firstRow, "train all=119"}},
	{"no stamp after the last launch", onCard + "fetch:2" + passes + "step{ run:4 stamp:none }step", []string{
		firstRow, "train"}},
	{"a card that stops answering", onCard + logs + "fetch:2 mute" + passes + updates + onCard, []string{
		firstRow, "2× train"}},
}

func TestDeviceRules(t *testing.T) {
	for _, rule := range deviceRules {
		t.Run(rule.name, func(t *testing.T) { wantOnDevice(t, rule.script, rule.want) })
	}
}

// wantOnDevice wants the same of root as of an ordinary user, and of a live run as of one that is read at its end.
func wantOnDevice(t failer, script string, want []string) {
	t.Helper()
	for _, user := range []string{"", "root"} {
		once := play(user + " stamp:all " + script + " drain")
		for _, events := range [][]event.Event{once, ticking(once)} {
			rows, _ := build(events)
			checkInvariants(t, events, rows)
			if got := describeDevice(rows.Steps); !slices.Equal(got, want) {
				t.Fatalf("%s got %q\nwant %q", user, got, want)
			}
		}
	}
}

// plantedLoop works out what a card does as it writes a script.
type plantedLoop struct {
	script          string
	host, card, cut int64
	step            map[phase]int64
}

// spend has the host take some time, and then launch some work.
func (l *plantedLoop) spend(host, work int64) {
	l.script, l.host = l.script+fmt.Sprintf(" %d run:%d ", host, work), l.host+host
	l.card = max(l.card, l.host) + work
	l.host++
}

func (l *plantedLoop) drain() { l.script, l.host = l.script+" 1 drain ", max(l.host+1, l.card) }

// mark ends a phase.
func (l *plantedLoop) mark(ended phase, word string) {
	reached := max(l.host, l.card)
	l.step[ended] += (reached - l.cut) * ms
	l.script, l.cut = l.script+" "+word+" ", reached
}

func TestLoopsOnACardGiveWhatWasPlanted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l plantedLoop
		in := func(ph phase, end string) {
			if rapid.IntRange(0, 9).Draw(t, "waits") == 9 {
				l.drain()
			}
			// A forward pass that gives the card next to nothing is taken to have come before the fetch.
			least := map[phase]int64{forward: 16}[ph]
			l.spend(rapid.Int64Range(2, 100).Draw(t, "host"), rapid.Int64Range(least, 200).Draw(t, "work"))
			l.mark(ph, end)
		}
		batches, isDDP := rapid.IntRange(1, 3).Draw(t, "batches"), rapid.Bool().Draw(t, "ddp")
		want := make([]trace.Step, rapid.IntRange(1, 15).Draw(t, "steps"))
		for i := range want {
			start, isSampled := l.cut, i == 0 || rapid.Bool().Draw(t, "sampled")
			l.step = map[phase]int64{}
			l.script += map[bool]string{true: "stamp:all", false: "stamp:ends"}[isSampled]
			if i > 0 {
				in(other, "")
			}
			for batch := range batches {
				l.script += " fetch{ "
				in(data, "}fetch")
				in(forward, "backward{")
				if isDDP && batch == batches-1 {
					in(backward, "reducing")
					in(comm, "}backward")
				} else {
					in(backward, "}backward")
				}
			}
			in(other, "step{")
			in(optimizer, "}step")
			s := &want[i]
			s.Kind, s.DeviceDurationNS = trace.Train, new((l.cut-start)*ms)
			columns := map[phase]**int64{
				data: &s.DeviceDataNS, forward: &s.DeviceForwardNS, backward: &s.DeviceBackwardNS,
				comm: &s.DeviceCommNS, optimizer: &s.DeviceOptimizerNS, other: &s.DeviceOtherNS,
			}
			for ph, ns := range l.step {
				if isSampled {
					*columns[ph] = &ns
				}
			}
		}
		wantOnDevice(t, l.script+" 1", describeDevice(want))
	})
}

func TestSpansOnTheGPUsClock(t *testing.T) {
	step := " fetch:2 [encoder run:20 ] run:10 backward{ [layer@2 run:60 ]@2 }backward" + updates
	rows, _ := build(play("stamp:all" + onCard + step + "stamp:ends" + step + "drain"))
	var got []string
	for _, s := range rows.Spans {
		start := s.Start.Sub(epoch).Nanoseconds()
		switch {
		case s.Kind == trace.DevicePhaseSpan && *s.Step > 0:
			got = append(got, s.Name+" "+millis(start)+"+"+millis(s.DurationNS))
		case s.Kind == trace.RangeSpan && s.DeviceDurationNS != nil:
			got = append(got, s.Name+" "+millis(start+*s.GPULagNS)+"+"+millis(*s.DeviceDurationNS))
		case s.Kind == trace.RangeSpan:
			got = append(got, s.Name)
		}
	}
	want := []string{
		"device_forward 96+30", "device_backward 126+60", "device_optimizer 186+4", "encoder 96+20", "layer 126+60",
		"encoder", "layer",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestACheckpointCostsTheGPUOnlyWhatItsQueueDoesNotHide(t *testing.T) {
	for _, stamps := range []string{"stamp:all", "stamp:ends"} {
		rows, _ := build(play(stamps + onCard + "1 save:200 1" + times(9, onCard) + "save:20" + onCard + "drain"))
		var got []string
		for _, s := range rows.Spans {
			if s.Kind == trace.CheckpointSpan {
				got = append(got, millis(*s.DeviceDurationNS))
			}
		}
		if want := []string{"110", "0"}; !slices.Equal(got, want) {
			t.Errorf("with %s, got %q, want %q", stamps, got, want)
		}
	}
}

func TestStepsThatAreQueuedAtTheEndAreCounted(t *testing.T) {
	for ending, want := range map[string]int64{"drain": 0, "100": 4} {
		if _, stats := build(play("stamp:all" + times(5, onCard) + ending)); stats.QueuedRows != want {
			t.Errorf("after %s, %d rows were queued, want %d", ending, stats.QueuedRows, want)
		}
	}
}

func TestARowWaitsForARangeThatEndsJustAfterIt(t *testing.T) {
	// The step's own stamps are answered, and a tick comes, while the card is still in the range.
	rows, _ := build(ticking(play("stamp:all [a" + onCard + "run:900 ] fetch:200 400 drain")))
	at := slices.IndexFunc(rows.Spans, func(s trace.Span) bool { return s.Kind == trace.RangeSpan })
	if took := rows.Spans[at].DeviceDurationNS; took == nil || *took != 996*ms {
		t.Errorf("got %+v", rows.Spans[at])
	}
}
