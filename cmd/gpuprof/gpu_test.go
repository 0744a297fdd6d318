//go:build linux && cgo

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

var (
	ourCard        = tracertest.Card{UUID: "GPU-aaaa1111", Name: "Our H100", BusyPct: 92, SMActivePct: 69, SMOccupancyPct: 41, TensorActivePct: 33, DRAMActivePct: 27}
	neighboursCard = tracertest.Card{UUID: "GPU-bbbb2222", Name: "Their H100", BusyPct: 55, SMActivePct: 44}
)

func TestReportShowsWorkBesideBusyForTheJobsCardOnly(t *testing.T) {
	t.Parallel()
	for name, job := range map[string]string{
		"named further down the tree": "CUDA_VISIBLE_DEVICES=GPU-aaaa sh -c '" + afterSamples(1) + "'; true",
		"held by a process":           "echo $$ >$PIDS; " + afterSamples(1),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ours := ourCard
			ours.PIDFile = filepath.Join(t.TempDir(), "pids")
			run := onCards(t, append(withCards(t, neighboursCard, ours), "PIDS="+ours.PIDFile), job)
			if gpus := run.report().GPUs; len(gpus) != 1 || gpus[0]["uuid"] != ours.UUID || gpus[0]["busy_pct"] != 92.0 || gpus[0]["sm_active_pct"] != 69.0 {
				t.Errorf("gpus are %v", gpus)
			}
			if text := run.stderr.String(); !regexp.MustCompile(`Our H100.* 92(\.0)?%.* 69(\.0)?%`).MatchString(text) || strings.Contains(text, "Their") {
				t.Error("the text does not show 92% beside 69% for our card alone")
			}
			run.wantRows("SELECT DISTINCT uuid FROM gpu", ours.UUID)
		})
	}
}

func TestCrashInNVMLCostsOnlyGPUSamples(t *testing.T) {
	t.Parallel()
	card := ourCard
	card.Fault = tracertest.Crash
	env, nvml := tracertest.NVML(t, card)
	env = append(append(env, "CUDA_VISIBLE_DEVICES=0"), libraryPath(nvml, tracertest.CUDA(t, false))...)
	run := startAnnouncingProbes(t, env, "--", tracertest.Launcher(t), "probed", "paced=50")
	run.wait(0)
	report := run.report()
	if !report.Complete || report.call("cuLaunchKernel").Count != 50 || len(report.GPUs) != 0 {
		t.Errorf("%+v, want a complete run with 50 launches and no GPU figures", report)
	}
}

func TestExamplesInTheDocsRun(t *testing.T) {
	t.Parallel()
	env, nvml := tracertest.NVML(t, ourCard)
	env = append(append(env, "CUDA_VISIBLE_DEVICES=0"), libraryPath(nvml, tracertest.CUDA(t, false))...)
	run := profile(t, env, "--", python(t), script(t, "device_loop.py"), "threads", "80")
	withKernels := importing(t, traceOf(t, copyingJob, 1)).finish(0)
	page, err := os.ReadFile("../../docs/format.md")
	if err != nil {
		t.Fatal(err)
	}
	interpreters := map[string][]string{"sql": {"bin/duckdb", "-csv", "-noheader", "-c"}, "python": {"bin/python", "-c"}}
	ran := map[string]int{}
	for _, example := range regexp.MustCompile("(?s)```(sql|python)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		argv := interpreters[example[1]]
		command := exec.Command(installed(t, "GPUPROF_TEST_TOOLS", argv[0]), append(argv[1:], example[2])...)
		if command.Dir = run.Dir; strings.Contains(example[2], "run/kernels") {
			command.Dir = withKernels.Dir
		}
		if rows := string(output(t, command)); strings.TrimSpace(rows) == "" || strings.Contains(rows, "Empty DataFrame") {
			t.Errorf("no rows from:\n%s", example[2])
		}
		ran[example[1]]++
	}
	if ran["sql"] == 0 || ran["python"] == 0 {
		t.Errorf("ran %v, want examples of both kinds", ran)
	}
}
