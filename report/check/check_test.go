package check

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func write(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// reportOf saves the report of steps of 200 ms on two cards, after an edit.
func reportOf(t *testing.T, steps int, edit func(*model.Report)) string {
	r := runOf(slices.Repeat([]int64{200e6}, steps)).Report
	for uuid, work := range map[string]float64{"GPU-a": 45, "GPU-b": 70} {
		r.GPUs = append(r.GPUs, model.GPU{UUID: uuid, Host: "node1", Name: new("H100"), SMActivePct: &work, MemoryPeakBytes: new(int64(60 << 30))})
	}
	r.Spans = []model.Span{{Name: "My Block.inner", Count: 3}}
	r.Metrics = []model.Metric{{Name: "loss", NotFinite: 1, Max: new(2.0)}}
	r.Calls = []model.Call{{API: "cuGraphLaunch", Count: 500, Estimated: true, CountLow: new(int64(400)), CountHigh: new(int64(700))}}
	r.Ports = []model.Port{{RXBytesPerS: new(int64(1e9))}}
	if edit != nil {
		edit(r)
	}
	data, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	return write(t, data)
}

func wantOutcome(t *testing.T, opts Options, code int, says string) {
	t.Helper()
	var out bytes.Buffer
	got, err := Run(&out, opts)
	said := strings.Join(strings.Fields(out.String()), " ")
	if err != nil {
		if got, said = 2, err.Error(); out.Len() > 0 || strings.Contains(said, "\n") {
			t.Errorf("%q came with %q", said, &out)
		}
	}
	if got != code || !strings.Contains(said, says) {
		t.Errorf("%v %v: got %d and %q, want %d and %q", opts.Max, opts.Min, got, said, code, says)
	}
}

func TestLimitsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	run := []string{reportOf(t, 150, nil)}
	for _, same := range []string{
		"step.p99=250ms", "step.p99=0.25s", "STEP.P99 = 250 MS", "step.p99=250\u00a0ms", "step.p99<=.25 seconds", "step.p99=250000µs", "step.p99=250,000us",
		"steps.duration.p99_ns=250000000", "'step.p99=250ms'", "\ufeffstep.p99: 250ms\r",
	} {
		wantOutcome(t, Options{Runs: run, Max: []string{same}}, 0, "step.p99 <= 250 ms. It is 200 ms")
	}
	for limit, c := range map[string]struct {
		code int
		says string
	}{
		"step.p99=199ms":                 {1, "FAIL"},
		"step.p99=200ms":                 {0, "PASS"},
		"step.p99<200ms":                 {1, "FAIL"},
		"step.max=1m30s":                 {0, "90.0 s"},
		"phases.forward.share=100 %":     {0, "forward.share"},
		"gpu.sm_active=50%":              {1, "70% for GPU-b"},
		"gpu.memory_peak=60GB":           {1, "55.9 GiB"},
		"gpu.memory_peak=60 gib":         {0, "PASS"},
		"span.my block.inner.count=3":    {0, "PASS"},
		"findings=0":                     {0, "PASS"},
		"port.rx_per_s=2GB/s":            {0, "PASS"},
		"port.rx_per_s=7Gb/s":            {1, "FAIL"},
		"port.rx_per_s=9 gbps":           {0, "PASS"},
		"call.cuGraphLaunch.count=800":   {0, "estimated"},
		"call.cuGraphLaunch.count=600":   {3, "interval"},
		"call.cuGraphLaunch.count=300":   {1, "estimated"},
		"metric.loss.max=3":              {3, "NaN"},
		"gpu.power=500W":                 {3, "not measured"},
		"comm.p99=1s":                    {3, "not measured"},
		"call.cuLaunchKernel.p99=10us":   {3, "not measured"},
		"span.my blok.inner.count=3":     {3, "nearest that did is span.My Block.inner.count"},
		"mfu=90%":                        {3, "--flops-per-step"},
		"step.p98=1s":                    {2, "mean step.p99?"},
		"gpu.sm_activ=1%":                {2, "mean gpu.sm_active?"},
		"sm_active=1%":                   {2, "mean gpu.sm_active?"},
		"call.cuLaunchKernel.p9=10us":    {2, "mean call.cuLaunchKernel.p99?"},
		"step.p99=250":                   {2, "like 250ms"},
		"step.p99=0,25s":                 {2, "like 250ms"},
		"step.p99=0,250s":                {2, "like 250ms"},
		"step.p99=40%":                   {2, "like 250ms"},
		"step.p99=-1s":                   {2, "like 250ms"},
		"step.p99=NaN":                   {2, "like 250ms"},
		"gpu.busy=0.4":                   {2, "fraction"},
		"step.p99":                       {2, "step.p99=250ms"},
		"step.p99>=1s":                   {2, "no max"},
		"step.p99=1s,gpu.sm_active=100%": {2, ""},
	} {
		wantOutcome(t, Options{Runs: run, Max: []string{limit}}, c.code, c.says)
	}
	wantOutcome(t, Options{Runs: run, Min: []string{"gpu.sm_active=50%"}}, 1, "45% for GPU-a")
	wantOutcome(t, Options{Runs: run, Min: []string{"tokens_per_s=40k"}, Workload: trace.Workload{TokensPerStep: new(8001.0)}}, 0, "40.0k")
	wantOutcome(t, Options{Runs: run, Max: []string{"gpu.power=1W", "step.p50=1ms"}}, 1, "check: FAIL")
	wantOutcome(t, Options{Runs: run}, 2, "nothing to check")
}

func TestLimitsFile(t *testing.T) {
	t.Parallel()
	run := []string{reportOf(t, 150, nil)}
	for text, c := range map[string]struct {
		code int
		says string
	}{
		"\ufeff# Ours\r\n\r\nstep.p99 <= 250ms # was 300\r\nMIN gpu.sm_active = 40 %\r\nTolerance: 7%": {0, "step.p50 within 7%"},
		"max step.p99=250ms\rgpu.sm_active ≥ 50%":                                                      {1, "FAIL: gpu.sm_active >= 50%"},
		"step.p99 <= 250ms\nstep.p50 = 1s":                                                             {2, "file:2"},
		"\nstep.p5 <= 1s":                                                                              {2, "file:2: there is no figure"},
		"tolerance = lots":                                                                             {2, "tolerance"},
		asPowerShellSaves("gpu.sm_active ≥ 50%\r\n"):                                                   {1, "FAIL: gpu.sm_active >= 50%"},
		"s\x00t\x00": {2, "UTF-8"},
	} {
		wantOutcome(t, Options{Runs: run, Baselines: run, LimitsFile: write(t, []byte(text))}, c.code, c.says)
	}
}

func asPowerShellSaves(text string) string {
	saved, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return saved
}

func TestBaselineFiles(t *testing.T) {
	t.Parallel()
	run := reportOf(t, 150, nil)
	text, _ := os.ReadFile(run)
	for baseline, c := range map[string]struct {
		code int
		says string
	}{
		write(t, []byte(asPowerShellSaves(string(text)+"\r\n"))): {0, "PASS"},
		write(t, append(text, text...)):                          {2, "not a JSON report"},
		"/dev/zero":                                              {2, "not a JSON report"},
	} {
		wantOutcome(t, Options{Runs: []string{run}, Baselines: []string{baseline}}, c.code, c.says)
	}
	wantOutcome(t, Options{Runs: []string{run}, LimitsFile: "/dev/zero"}, 2, "under 1 MiB")
}

func TestWhatCannotBeToldNeverPasses(t *testing.T) {
	t.Parallel()
	base := []string{reportOf(t, 150, nil)}
	for says, run := range map[string]string{
		"no training steps":  reportOf(t, 0, nil),
		"has 9 steady steps": reportOf(t, 10, nil),
		"differ in GPUs":     reportOf(t, 150, func(r *model.Report) { r.GPUs[0].Name = new("A100") }),
		"differ in CPU":      reportOf(t, 150, func(r *model.Report) { r.Recorders[0].Hardware.CPUModel = new("other") }),
		"differ in ranks":    reportOf(t, 150, func(r *model.Report) { r.Ranks[0].WorldSize = new(int32(8)) }),
		"has simulated":      reportOf(t, 150, func(r *model.Report) { r.Simulated = true }),
		"exited 1":           reportOf(t, 150, func(r *model.Report) { r.Job.Exit = &trace.Exit{Code: new(1)} }),
		"was killed":         reportOf(t, 150, func(r *model.Report) { r.Complete = false }),
		"a.parquet":          reportOf(t, 150, func(r *model.Report) { r.Damaged = []string{"a.parquet"} }),
		"given the noise":    reportOf(t, 150, func(r *model.Report) { r.Steps.P50ErrorPct = new(6.0) }),
	} {
		wantOutcome(t, Options{Runs: []string{run}, Baselines: base}, 3, says)
		wantOutcome(t, Options{Runs: base, Baselines: []string{run}}, 3, says)
	}
	wantOutcome(t, Options{Runs: []string{reportOf(t, 0, nil)}, Min: []string{"gpu.sm_active=1%"}}, 3, "has none")
	wantOutcome(t, Options{Runs: []string{reportOf(t, 150, func(r *model.Report) { r.GPUs[0].SMActivePct = nil })}, Min: []string{"gpu.sm_active=1%"}}, 3, "not measured for GPU-")
	wantOutcome(t, Options{Runs: []string{reportOf(t, 150, func(r *model.Report) { r.Recorders[0].Hardware.Driver = new("600") })}, Baselines: base}, 0, "differ in driver")
	wantOutcome(t, Options{Runs: []string{reportOf(t, 4, nil)}, Max: []string{"findings=0"}}, 3, "too few steps")
	wantOutcome(t, Options{Runs: base, Min: []string{"mfu=1%"}, Workload: trace.Workload{FLOPsPerStep: new(1e18)}}, 3, "over 100%")
	for text, says := range map[string]string{"": "not a JSON report", "{}": "no report", `{"format_version": 2}`: "version 2"} {
		wantOutcome(t, Options{Runs: base, Baselines: []string{write(t, []byte(text))}}, 2, says)
	}
}

func TestStepsOfDifferentSizes(t *testing.T) {
	t.Parallel()
	// A batch of 16 takes 6 times as long as a batch of 1.
	batch := func(size float64, stepNS int64, isCounted bool) []string {
		return []string{reportOf(t, 150, func(r *model.Report) {
			r.Steps, r.Context = runOf(slices.Repeat([]int64{stepNS}, 150)).Steps, map[string]string{"loader.batch_size": fmt.Sprint(size)}
			if isCounted {
				r.Throughput.SamplesPerStep = &size
			}
		})}
	}
	wantOutcome(t, Options{Baselines: batch(1, 10e6, true), Runs: batch(16, 60e6, true)}, 0, "compared for each sample")
	wantOutcome(t, Options{Baselines: batch(16, 60e6, true), Runs: batch(1, 10e6, true)}, 1, "compared for each sample")
	wantOutcome(t, Options{Baselines: batch(1, 10e6, false), Runs: batch(16, 60e6, true)}, 3, "--samples-per-step")
	wantOutcome(t, Options{Baselines: batch(16, 60e6, false), Runs: batch(1, 10e6, false)}, 3, "batch size")
}

func TestANewFindingIsMentioned(t *testing.T) {
	t.Parallel()
	with := []string{reportOf(t, 150, func(r *model.Report) { r.Findings = []model.Finding{{ID: "stall", Summary: "One stall."}} })}
	wantOutcome(t, Options{Baselines: []string{reportOf(t, 150, nil)}, Runs: with}, 0, "New finding: One stall.")
	var out bytes.Buffer
	if _, err := Run(&out, Options{Baselines: with, Runs: with}); err != nil || strings.Contains(out.String(), "New finding") {
		t.Errorf("%v: %s", err, &out)
	}
}

func TestEachFormatKeepsTheJobsTextAsText(t *testing.T) {
	t.Parallel()
	const hostile = "</testcase><b>|*x*\x1b[31m[a](b)"
	opts := Options{
		Runs: []string{reportOf(t, 150, func(r *model.Report) { r.Job.Command = []string{hostile} })}, Baselines: []string{reportOf(t, 150, nil)},
		Max: []string{"step.p50=1ms", "gpu.power=1W"},
	}
	outputs := map[string][]byte{}
	for _, opts.Format = range []string{"text", "json", "markdown", "junit"} {
		var out bytes.Buffer
		if code, err := Run(&out, opts); code != 1 || err != nil || bytes.ContainsRune(out.Bytes(), '\x1b') {
			t.Errorf("%s: %d, %v, %q", opts.Format, code, err, &out)
		}
		outputs[opts.Format] = out.Bytes()
	}
	var junit struct {
		Suite junitSuite `xml:"testsuite"`
	}
	if err := xml.Unmarshal(outputs["junit"], &junit); err != nil || len(junit.Suite.Cases) != 4 || junit.Suite.Cases[0].Failure == nil || junit.Suite.Cases[1].Error == nil ||
		!strings.Contains(junit.Suite.Cases[0].Failure.Body, "200 ms") {
		t.Errorf("%v in %s", err, outputs["junit"])
	}
	if want := `&lt;/testcase&gt;&lt;b&gt;\|\*x\*?\[31m\[a\](b)`; !bytes.Contains(outputs["markdown"], []byte(want)) {
		t.Errorf("no %s in %s", want, outputs["markdown"])
	}
	var decoded struct {
		Verdict string
		Checks  []struct{ Verdict string }
	}
	if err := json.Unmarshal(outputs["json"], &decoded); err != nil || decoded.Verdict != "fail" || decoded.Checks[1].Verdict != "cannot_tell" {
		t.Errorf("%v in %s", err, outputs["json"])
	}
}
