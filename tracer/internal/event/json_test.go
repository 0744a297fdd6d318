package event

import (
	"encoding/json"
	"math"
	"reflect"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestEveryKindAndActivitySurvivesJSON(t *testing.T) {
	t.Parallel()
	for kind := Start; kind <= Tick; kind++ {
		for activity := Fetch; activity <= Named; activity++ {
			want := Event{
				Time: 1 << 60, PID: 2, Kind: kind, Activity: activity, Value: math.Inf(-1),
				Rank: new(int32(0)), Calls: &trace.Call{API: "cuLaunchKernel"},
				Timed: true, At: 1<<60 - 1,
			}
			data, err := json.Marshal(want)
			if err != nil {
				t.Fatal(err)
			}
			var got Event
			if err := json.Unmarshal(data, &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%s came back as %+v, %v", data, got, err)
			}
		}
	}
}

func TestAnUnknownKindIsRefusedBothWays(t *testing.T) {
	t.Parallel()
	if _, err := json.Marshal(Event{Kind: Tick + 1}); err == nil {
		t.Error("a kind with no name was written")
	}
	if err := json.Unmarshal([]byte(`{"Kind": "absent", "Activity": "fetch"}`), new(Event)); err == nil {
		t.Error("an unknown kind was read")
	}
}
