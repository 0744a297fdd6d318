package check_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/check"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func recorded(t *testing.T, jobs []CardJob, asJSON bool) (paths []string) {
	for _, job := range jobs {
		path := job.Record(t, t.TempDir())
		if asJSON {
			saved := filepath.Join(t.TempDir(), "report.json")
			Must(t, os.WriteFile(saved, JSONOf(t, Load(t, path)), 0o644))
			path = saved
		}
		paths = append(paths, path)
	}
	return paths
}

func wantVerdict(t *testing.T, opts check.Options, code int, phrases ...string) {
	t.Helper()
	var out strings.Builder
	got, err := check.Run(&out, opts)
	Must(t, err)
	WantPhrases(t, out.String(), phrases...)
	Want(t, "the exit code of "+out.String(), got, code)
}

func TestABaselineIsComparedLikeWithLike(t *testing.T) {
	t.Parallel()
	type jobs = []CardJob
	const onHost = "compared on the host's clock"
	slower := SlowerBackward(30 * Ms)
	stalls := func(step int64, w *Work) {
		if step%8 == 0 {
			w.Backward.CardNS += 50 * Ms
		}
	}
	waits, hookOnly := CardJob{WaitsEvery: 1}, CardJob{WaitsEvery: 1, Clocks: HostWithHook}
	for name, c := range map[string]struct {
		base, run jobs
		code      int
		says      []string
	}{
		"only the waits changed": {jobs{waits}, jobs{{WaitsEvery: 10}, {}}, 0, []string{"from 91.0 ms to 91.0 ms"}},
		"slower on the card":     {jobs{{}}, jobs{{Edit: slower}}, 1, []string{"from 91.0 ms to 121 ms"}},
		"a tail on the card":     {jobs{{}}, jobs{{Edit: stalls}}, 1, []string{"FAIL: the tail", "to 141 ms"}},
		"an older baseline":      {jobs{hookOnly}, jobs{waits}, 0, []string{"from 91.0 ms to 91.0 ms", onHost}},
		"one older of several":   {jobs{waits, hookOnly}, jobs{waits, waits}, 0, []string{onHost}},
		"slower than an older":   {jobs{hookOnly}, jobs{{WaitsEvery: 1, Edit: slower}}, 1, []string{"to 121 ms", onHost}},
		"a tail over an older":   {jobs{hookOnly}, jobs{{WaitsEvery: 1, Edit: stalls}}, 1, []string{"FAIL: the tail", onHost}},
		"between synchronizes": {
			jobs{{WaitsEvery: 10, Clocks: HostWithEBPF}}, jobs{{WaitsEvery: 10}}, 3,
			[]string{"only on the host's clock, between synchronizes", "again with `gpuprof run`, and --device-timing on."},
		},
		"the host hides a slower card": {
			jobs{{Clocks: HostWithEBPF}}, jobs{{Edit: slower}}, 3,
			[]string{"would hide a change", "the median step is 2.00 ms on the host and 121 ms on the GPU"},
		},
		"the run only seems faster": {
			jobs{waits}, jobs{{Clocks: HostWithHook, Edit: slower}}, 3, []string{"steps of 2.00 ms may leave out the GPU's work"},
		},
		"the run only seems slower": {
			jobs{{Clocks: HostWithEBPF}}, jobs{waits}, 3, []string{"never waits for the GPU, as the other"},
		},
	} {
		for _, asJSON := range [][2]bool{{false, false}, {true, false}, {false, true}} {
			t.Run(fmt.Sprint(name, asJSON), func(t *testing.T) {
				opts := check.Options{Baselines: recorded(t, c.base, asJSON[0]), Runs: recorded(t, c.run, asJSON[1])}
				wantVerdict(t, opts, c.code, c.says...)
			})
		}
	}
}

func TestALimitNamesItsClock(t *testing.T) {
	t.Parallel()
	opts := check.Options{
		Runs: recorded(t, []CardJob{{WaitsEvery: 10, SampledEvery: 3}}, false),
		Max:  []string{"step.p99=100ms", "device_forward.mean=31ms", "forward.mean=1ms", "host_step.p50=3ms"},
		Min:  []string{"tokens_per_s=1000"}, Workload: trace.Workload{TokensPerStep: new(182.0)},
	}
	wantVerdict(t, opts, 0, "It is 91.0 ms", "It is 30.0 ms", "It is 500 µs", "It is 2.00 ms", "It is 2000")
	opts = check.Options{Runs: recorded(t, []CardJob{{Clocks: HostWithHook}}, false), Max: []string{"device_forward.mean=31ms"}}
	wantVerdict(t, opts, 3, "since the run is not on the GPU's clock")
}

func TestEveryReadingCanBeLimited(t *testing.T) {
	t.Parallel()
	run := Record(t, t.TempDir(), Manifest("node1"), WithEveryReading(CardJob{}.Rows(), 7))
	for column := range new(trace.Readings).EachReading() {
		name, unit := column, ""
		for suffix, written := range map[string]string{"_ns": "ns", "_bytes": "B"} {
			if stem, has := strings.CutSuffix(column, suffix); has {
				name, unit = stem, written
			}
		}
		wantVerdict(t, check.Options{Runs: []string{run}, Max: []string{"step." + name + ".mean=7" + unit}}, 0)
		wantVerdict(t, check.Options{Runs: []string{run}, Max: []string{"step." + name + ".max=6" + unit}}, 1)
	}
}

func TestASavedReportThatLacksTheHostsTimingIsRefused(t *testing.T) {
	t.Parallel()
	run := CardJob{}.Record(t, t.TempDir())
	saved := filepath.Join(t.TempDir(), "report.json")
	Must(t, os.WriteFile(saved, []byte(strings.Replace(string(JSONOf(t, Load(t, run))), "host_timing", "other", 1)), 0o644))
	_, err := check.Run(new(strings.Builder), check.Options{Runs: []string{run}, Baselines: []string{saved}})
	WantPhrases(t, fmt.Sprint(err), "its steps lack keys")
}
