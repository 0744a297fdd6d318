package steps

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// longestHold gives the most that a row came out after its end, in a live run.
func longestHold(t *testing.T, script string, wantRows int) (longest int64) {
	t.Helper()
	b, events := NewBuilder(origin, epoch), ticking(play(script))
	var all trace.Rows
	for _, e := range events {
		b.Add(e)
		for _, s := range b.Take().Steps {
			longest = max(longest, e.Time-s.Start.Sub(epoch).Nanoseconds()-s.DurationNS)
			all.Steps = append(all.Steps, s)
		}
	}
	if checkInvariants(t, events, all); len(all.Steps) != wantRows {
		t.Errorf("%d rows, want %d", len(all.Steps), wantRows)
	}
	return longest
}

func TestARowIsHeldForABoundedTime(t *testing.T) {
	const slowStep, soon, late = onCard + " drain 900 ", 2 * second, callHold + 2*second
	for name, c := range map[string]struct {
		first       string
		least, most int64
	}{
		"answered":                 {"root", 0, soon},
		"passed over":              {"root [a lose 1 ]", 0, soon},
		"never answered":           {"mute", callHold, late},
		"of a thread that is gone": {"[a@2 1 ]@2 lose 1", callHold, late},
	} {
		script := "stamp:all fetch:2 " + c.first + passes + updates + "drain 1" + times(100, slowStep)
		if held := longestHold(t, script, 101); held < c.least || held > c.most {
			t.Errorf("%s: a row was held for %s ms", name, millis(held))
		}
	}
}

func TestOnlySoManyRowsAreHeld(t *testing.T) {
	r := newRepeater("stamp:ends mute backward:0.1 step:0.1")
	r.repeat(3 * maxHeldRows)
	r.Add(event.Event{Kind: event.Tick, Time: r.now})
	if held := len(r.processes[100].held.rows); held > maxHeldRows {
		t.Errorf("%d rows are held", held)
	}
}

func TestOnlySoManyStampsAreKept(t *testing.T) {
	r := newRepeater("stamp:all [a run:10 ] drain")
	r.repeat(maxStamps)
	if kept := len(r.processes[100].held.stamps); kept > maxStamps {
		t.Errorf("%d stamps are kept for a step that never comes", kept)
	}
}

func lags(steps []trace.Step) []string {
	return runsOf(steps, func(s *trace.Step) string {
		return strings.TrimSpace(figures([]trace.Phase{{Name: "lag", NS: s.GPULagNS}}))
	})
}

func TestReadingsFillTheirColumn(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		want   []string
	}{
		"from stamps":      {"stamp:all" + times(2, onCard) + "drain", []string{"lag=91", "lag=180"}},
		"each in its step": {plain + "lag:5" + plain + plain + "lag:7", []string{"lag=5", "", "lag=7"}},
		"the last one":     {plain + "lag:5 lag:6" + plain, []string{"lag=6", ""}},
		// It is the answer to a stamp whose mark was lost.
		"not a lag within the step": {"fetch:3 lag:5 10 backward:20 step:4", []string{""}},
	} {
		if rows, _ := build(play(c.script)); !slices.Equal(lags(rows.Steps), c.want) {
			t.Errorf("%s: got %q, want %q", name, lags(rows.Steps), c.want)
		}
	}
}

func TestAReadingIsNotHeldUpByAnother(t *testing.T) {
	stray := event.Event{Kind: event.Reading, PID: 100, Name: "unknown_bytes", At: 1000 * second, Value: 1}
	rows, _ := build(slices.Insert(play(plain+"lag:5"+plain), 0, stray))
	if got, want := lags(rows.Steps), []string{"lag=5", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheHooksWaitsAndTotalsMakeTheSameRowsWithOrWithoutProbes(t *testing.T) {
	// The hook has joined the ten short waits that the probes see one by one.
	for _, waits := range []string{"10", times(10, " 0.5 sync:0.5 ")} {
		step := " fetch:2 1 launched:3 " + waits + " waited:5 launched:4 backward:1 step:1 "
		events := play(times(3, step) + "fetch:2 1 backward:1 step:1")
		rows, _ := build(events)
		checkInvariants(t, events, rows)
		var got []string
		for _, row := range rows.Steps {
			got = append(got, fmt.Sprint(millis(*row.GPUWaitNS), " ", *row.Launches, " ", *row.Synchronizes, " ", *row.Synchronized))
		}
		if want := []string{"5 7 0 true", "5 7 0 true", "5 7 0 true", "0 0 0 false"}; !slices.Equal(got, want) {
			t.Errorf("%q gives %q, want %q", waits, got, want)
		}
	}
}
