package timeline_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/timeline"
)

func TestEachRankHasATrackWhoseSlicesNest(t *testing.T) {
	t.Parallel()
	run := Demo(t, t.TempDir(), "healthy", 20*time.Second)
	var got struct {
		TraceEvents []struct {
			Ph, Name, Cat     string
			PID, TID, TS, Dur int
			Args              map[string]any
		}
	}
	var data bytes.Buffer
	Must(t, timeline.Write(&data, timeline.Options{Dirs: []string{run}, Steps: "95:105"}))
	Must(t, json.Unmarshal(data.Bytes(), &got))
	counts, ends, totals := map[string]int{}, map[int]int{}, map[string]int{}
	for _, e := range got.TraceEvents {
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
	if counts["rank"] != 4 || counts["X step"] != 40 || counts["X eval"] != 32 || counts["X backward"] != 40 || counts["C busy"] < 8 || len(ends) != 8 {
		t.Errorf("got %v on %d threads", counts, len(ends))
	}
	if totals["phases"] < totals["steps"]*999/1000 || totals["phases"] > totals["steps"] {
		t.Errorf("the phases do not fill the steps: %v", totals)
	}
}
