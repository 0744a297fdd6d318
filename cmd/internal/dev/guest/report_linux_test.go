package guest

import (
	"encoding/json"
	"errors"
	"maps"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// report is the part of `gpuprof report --format json` that the tests look at.
type report struct {
	Complete   bool
	Sources    map[string]string
	Losses     map[string]int64
	Unmeasured []trace.Unmeasured
	Calls      []struct {
		API string
		tally
	}
	Steps struct {
		Count  int
		Phases map[string]*struct {
			P50NS int64 `json:"p50_ns"`
		}
	}
}

type tally struct {
	Count, Bytes int64
	Estimated    bool
}

// report returns the guest's report on a run that ended well and lost nothing.
func (r results) report(t *testing.T) (got report) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.read(t, "report.json")), &got); err != nil {
		t.Fatal(err)
	}
	if !got.Complete || len(got.Losses) > 0 {
		t.Errorf("complete is %v, with losses %v", got.Complete, got.Losses)
	}
	return got
}

func (r results) windows(t *testing.T) (windows []trace.Window) {
	t.Helper()
	run, err := trace.Open(r.path("run"))
	if err == nil {
		err = errors.Join(run.Scan(func(rows trace.Rows) { windows = append(windows, rows.Windows...) })...)
	}
	if err != nil {
		t.Fatal(err)
	}
	return windows
}

func (r report) tallies() map[string]tally {
	tallies := map[string]tally{}
	for _, call := range r.Calls {
		tallies[call.API] = call.tally
	}
	return tallies
}

// wantRounds requires exactly the calls of so many of the launcher's paced rounds.
func (r report) wantRounds(t *testing.T, rounds int64) {
	t.Helper()
	want := map[string]tally{
		"cuLaunchKernel":      {Count: rounds},
		"cuMemcpyHtoDAsync":   {Count: rounds, Bytes: 1000 * rounds},
		"cuStreamSynchronize": {Count: rounds},
	}
	if got := r.tallies(); !maps.Equal(got, want) {
		t.Errorf("calls are %+v, want %+v", got, want)
	}
}
