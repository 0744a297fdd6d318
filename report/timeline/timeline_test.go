package timeline_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/timeline"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type event struct {
	Ph, Name, Cat     string
	PID, TID, TS, Dur int
	Args              map[string]any
}

func eventsOf(t *testing.T, run, steps string) []event {
	var got struct{ TraceEvents []event }
	var data bytes.Buffer
	Must(t, timeline.Write(&data, timeline.Options{Dirs: []string{run}, Steps: steps}))
	Must(t, json.Unmarshal(data.Bytes(), &got))
	return got.TraceEvents
}

func TestEachRankHasATrackWhoseSlicesNest(t *testing.T) {
	t.Parallel()
	run := Demo(t, t.TempDir(), "healthy", 20*time.Second)
	counts, ends, totals := map[string]int{}, map[int]int{}, map[string]int{}
	for _, e := range eventsOf(t, run, "95:105") {
		kind, _, _ := strings.Cut(e.Name, " ")
		if counts[e.Ph+" "+kind]++; e.Name == "process_name" {
			counts[strings.Fields(e.Args["name"].(string))[1]]++
		}
		if e.Ph == "X" {
			if e.TS < ends[e.TID] {
				t.Fatalf("%+v overlaps the slice before", e)
			}
			ends[e.TID], totals[e.Cat] = e.TS+e.Dur, totals[e.Cat]+e.Dur
		}
	}
	if counts["rank"] != 4 || counts["X step"] != 40 || counts["X eval"] != 32 || counts["X backward"] != 40 ||
		counts["X GPU"] != 40+32 || counts["X device_comm"] != 40 || counts["C busy"] < 8 || len(ends) != 16 {
		t.Errorf("got %v on %d threads", counts, len(ends))
	}
	for _, clock := range []string{"", "GPU "} {
		if phases, steps := totals[clock+"phases"], totals[clock+"steps"]; phases < steps*999/1000 || phases > steps {
			t.Errorf("the %sphases do not fill the steps: %v", clock, totals)
		}
	}
}

func TestTheChosenStepsAreDrawnAgainWhereTheCardRanThem(t *testing.T) {
	t.Parallel()
	got := map[string]string{}
	for _, e := range eventsOf(t, CardJob{SampledEvery: 2}.Record(t, t.TempDir()), "10:12") {
		if e.Ph == "X" {
			got[e.Cat] += fmt.Sprintf("%s at %d for %d; ", e.Name, e.TS, e.Dur)
		}
	}
	// The host begins step 10 at 20 ms, and the card at 910 ms. Step 11 is not sampled.
	for track, want := range map[string]string{
		"steps":     "step 10 at 0 for 2000; step 11 at 2000 for 2000; ",
		"ranges":    "model at 1000 for 500; model at 3000 for 500; ",
		"GPU steps": "GPU step 10 at 890000 for 91000; GPU step 11 at 981000 for 91000; ",
		"GPU phases": "device_data at 890000 for 1000; device_forward at 891000 for 30000; " +
			"device_backward at 921000 for 60000; ",
		"GPU ranges": "model at 891000 for 30000; ",
	} {
		Want(t, track, got[track], want)
	}
}

func TestTheCardsStepsKeepToOneLaneThoughTheirStartsAreALittleOff(t *testing.T) {
	t.Parallel()
	rows := CardJob{Steps: 10}.Rows()
	*rows.Steps[5].GPULagNS -= 20 * Us
	lanes := map[int]int{}
	for _, e := range eventsOf(t, Record(t, t.TempDir(), Manifest("node1"), rows), "") {
		if e.Cat == "GPU steps" {
			lanes[e.TID]++
		}
	}
	Want(t, "lanes", len(lanes), 1)
}

func TestEveryReadingIsACounter(t *testing.T) {
	t.Parallel()
	got := map[string]any{}
	for _, e := range eventsOf(t, Record(t, t.TempDir(), Manifest("node1"), WithEveryReading(CardJob{}.Rows(), 3*Ms)), "1") {
		if e.Ph == "C" {
			got[e.Name] = e.Args["value"]
		}
	}
	for column := range new(trace.Readings).EachReading() {
		if stem, isTime := strings.CutSuffix(column, "_ns"); isTime {
			Want(t, column, got[stem+"_ms"], 3.0)
		} else {
			Want(t, column, got[column], 3e6)
		}
	}
}
