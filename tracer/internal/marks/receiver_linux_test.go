package marks

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

// absent is above any pid that a kernel gives.
const absent = 1 << 23

type rig struct {
	*receiver
	now    int64
	events []event.Event
}

func newRig(t rapid.TB, dir string) *rig {
	r := &rig{now: 1000}
	dir, err := os.MkdirTemp(dir, "")
	job := source.NewJob(source.Options{})
	job.Scratch = dir
	err = errors.Join(err, syscall.Mkfifo(job.PipePath(), 0o600))
	started, _ := NewSource(job)
	r.receiver = started.(*receiver)
	if err = errors.Join(err, r.failure); err != nil {
		t.Fatal(err)
	}
	r.clock = func() int64 { return r.now }
	r.Change(tree.Change{Kind: tree.Forked, PID: absent})
	return r
}

// send writes text, in which P is the job's pid, and has it read.
func (r *rig) send(text string) {
	_, _ = unix.Write(r.pipes[0].fd, []byte(strings.ReplaceAll(text, "P", fmt.Sprint(absent))))
	r.read()
}

func (r *rig) Close() {
	r.receiver.Close(r.now)
	r.job.Events.Drain(func(e event.Event) { r.events = append(r.events, e) })
}

func (r *rig) want(t *testing.T, want ...event.Event) {
	t.Helper()
	r.Close()
	for i := range want {
		want[i].PID = absent
	}
	if !slices.Equal(r.events, want) {
		t.Errorf("got  %+v\nwant %+v", r.events, want)
	}
}

func TestMarksInterleaveWithAnotherSourceInTimeOrder(t *testing.T) {
	r := newRig(t, t.TempDir())
	r.Change(tree.Change{Kind: tree.Exited, PID: absent, Time: 90})
	r.send("10 P begin data\n40 P.7 value a b 1e3\n30 P.P  end\tda")
	r.send("ta\r\n50 P begin checkpoint\n55 P begin checkpoint\n60 P end checkpoint\n70 P end checkpoint\n75 P end comm\n80 P open forward\n")
	r.job.Events.Add(event.Event{Kind: event.Called, PID: absent, Time: 35})
	r.want(t,
		event.Event{Time: 10, Kind: event.Start}, event.Event{Time: 10, Kind: event.Begin, Declared: true}, event.Event{Time: 30, Kind: event.End, Declared: true},
		event.Event{Time: 35, Kind: event.Called}, event.Event{Time: 40, Kind: event.Reported, Thread: 7, Name: "a b", Value: 1000},
		event.Event{Time: 50, Kind: event.Waiting, Activity: event.Checkpoint, Declared: true},
		event.Event{Time: 70, Kind: event.Blocked, Activity: event.Checkpoint, Declared: true, Duration: 20},
		event.Event{Time: 80, Kind: event.Begin, Activity: event.Named, Name: "forward"}, event.Event{Time: 90, Kind: event.Exit})
}

func TestAProcessThatIsFoundLateKeepsItsMarks(t *testing.T) {
	r := newRig(t, t.TempDir())
	r.send(fmt.Sprintf("10 %d step\n10 %d step\n", absent+1, absent+2))
	r.Change(tree.Change{Kind: tree.Forked, PID: absent + 1})
	r.now += strangersWait
	r.send("")
	if r.Close(); len(r.events) != 2 || r.status.Malformed != 1 || !strings.Contains(r.status.FirstMalformed, fmt.Sprint(absent+2)) {
		t.Errorf("got %+v with %+v", r.events, r.status)
	}
}

func TestAWaitThatNeverEndsHidesNoLaterOne(t *testing.T) {
	r := newRig(t, t.TempDir())
	r.send("10 P begin comm\n20 P step\n30 P begin comm\n45 P end comm\n")
	if r.Close(); r.events[len(r.events)-1].Duration != 15 || r.status.Unpaired != 1 {
		t.Errorf("got %+v with %+v", r.events, r.status)
	}
}

func TestAFloodOfStepsLeavesAGap(t *testing.T) {
	var events []event.Event
	p, now := &process{sender: newSender(0), emit: func(e event.Event) { events = append(events, e) }}, time.Now()
	for range marksPerSecond + 10 {
		p.take(event.Event{Kind: event.End, Activity: event.Step}, now)
	}
	if len(events) != marksPerSecond+1 || events[marksPerSecond].Kind != event.Gap {
		t.Errorf("%d events, the last %+v", len(events), events[len(events)-1])
	}
}

func TestEveryLineIsTakenOrCounted(t *testing.T) {
	dir := t.TempDir()
	word := rapid.OneOf(rapid.SampledFrom(strings.Fields("step begin end value open close cost data comm eval 1 -1 nan 1e999 \xff")), rapid.StringMatching(`[^\n ]{1,80}`))
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, dir)
		lines := rapid.IntRange(1, 30).Draw(t, "lines")
		for range lines {
			start := rapid.SampledFrom([]string{"900 P", "900 P", "950 P.3@4", "900 P.", "x", fmt.Sprint(int64(math.MaxInt64), " P"), fmt.Sprint(int64(math.MinInt64), " P")}).Draw(t, "start")
			r.send(start + " " + strings.Join(rapid.SliceOfN(word, 0, 3).Draw(t, "words"), " ") + "\n")
		}
		r.Close()
		if s := r.status; s.Taken+s.Malformed != int64(lines) {
			t.Fatalf("%+v of %d lines", s, lines)
		}
		for _, e := range r.events {
			if len(e.Name) > event.MaxNameBytes || !utf8.ValidString(e.Name) || e.Time < 900 || e.Time > r.now || e.CostNS < 0 {
				t.Fatalf("%+v", e)
			}
		}
	})
}
