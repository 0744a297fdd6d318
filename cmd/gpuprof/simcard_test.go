//go:build linux && cgo

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const firstCaptured, stepsCaptured = 6, 4

// covered is the time for which any of the work ran whose name has none of the prefixes.
func covered(timeline []cardWork, except ...string) (total int64) {
	var until int64
	for _, work := range timeline {
		if !slices.ContainsFunc(except, func(prefix string) bool { return strings.HasPrefix(work.name, prefix) }) {
			total += max(work.end-max(work.start, until), 0)
			until = max(until, work.end)
		}
	}
	return total
}

// sortOfWork has the same value for a name in the timeline as for that in a trace, which is demangled.
func sortOfWork(name string) string {
	kernels := []string{"spin_kernel", "implicit_gemm", "gemm", "nccl"}
	for _, part := range append(kernels, "HtoD (Pinned", "HtoD (Pageable", "DtoH", "DtoD", "Memset") {
		if strings.Contains(name, part) {
			return part
		}
	}
	return "other kernels"
}

// wantCaptureAsOnTheTimeline checks one process. The captured steps are between two readings of its clock.
func wantCaptureAsOnTheTimeline(t *testing.T, run *invocation, pid int, from, to int64, reported map[string]any) {
	within1Pct := func(what string, got, want int64) {
		t.Helper()
		t.Logf("%s: %d ns, and %d on the timeline", what, got, want)
		if math.Abs(float64(got-want)) > 0.01*float64(want) {
			t.Errorf("%s is %d ns, and %d on the timeline", what, got, want)
		}
	}
	isOutside := func(work cardWork) bool { return work.launched < from || work.launched > to }
	timeline := slices.DeleteFunc(run.timeline(pid), isOutside)
	slices.SortFunc(timeline, func(a, b cardWork) int { return cmp.Compare(a.start, b.start) })

	type tally struct{ count, ns int64 }
	truth, captured := map[string]tally{}, map[string]tally{}
	add := func(to map[string]tally, name string, ns int64) {
		to[sortOfWork(name)] = tally{to[sortOfWork(name)].count + 1, to[sortOfWork(name)].ns + ns}
	}
	var end int64
	for _, work := range timeline {
		add(truth, work.name, work.end-work.start)
		end = max(end, work.end)
	}
	for row := range strings.Lines(run.query(fmt.Sprint("SELECT duration_ns, name FROM kernels WHERE pid = ", pid))) {
		var ns int64
		_, _ = fmt.Sscan(row, &ns)
		add(captured, row, ns)
	}
	if len(truth) < 9 || len(captured) != len(truth) {
		t.Errorf("captured %v, and the timeline has %v", captured, truth)
	}
	for sort, want := range truth {
		within1Pct(sort, captured[sort].ns, want.ns)
		if captured[sort].count != want.count {
			t.Errorf("captured %d of %s, and the timeline has %d", captured[sort].count, sort, want.count)
		}
	}

	span, compute, busy := end-timeline[0].start, covered(timeline, "nccl", "Mem"), covered(timeline, "Mem")
	for figure, want := range map[string]int64{
		"span_ns":         span,
		"compute_ns":      compute,
		"comm_ns":         truth["nccl"].ns,
		"exposed_comm_ns": busy - compute,
		"exposed_copy_ns": covered(timeline) - busy,
		"idle_ns":         span - covered(timeline),
	} {
		within1Pct(figure, int64(reported[figure].(float64)), want)
	}
}

func TestACaptureAgreesWithTheCardsTimeline(t *testing.T) {
	t.Parallel()
	flags := []string{"--capture", fmt.Sprintf("%d:%d", firstCaptured, firstCaptured+stepsCaptured)}
	for name, cards := range map[string]int{"one card": 1, "DDP": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := []string{script(t, "card_loop.py")}
			onCardsAsEachUser(t, cards, flags, job, func(t *testing.T, run *invocation) {
				var report struct {
					Device struct{ Ranks []map[string]any }
				}
				decode(t, exec.Command(binary, "report", "--format", "json", run.runDir()), &report)
				if len(report.Device.Ranks) != cards || run.jobsStderr() != "" {
					t.Fatalf("captured %v, and the job printed %q", report.Device.Ranks, run.jobsStderr())
				}
				run.wantRows("SELECT count(*) FROM steps WHERE kind = 'train' GROUP BY pid",
					slices.Repeat([]string{"12"}, cards)...)
				run.wantRows(`SELECT DISTINCT phase, (duration_ns / 1e6)::INT FROM kernels
					WHERE name = 'spin_kernel' ORDER BY ALL`, "backward,20", "forward,10")
				for _, rank := range report.Device.Ranks {
					pid := int(rank["pid"].(float64))
					var starts []int64
					_, printed, _ := strings.Cut(run.stdout.String(), fmt.Sprintf("pid %d ", pid))
					if err := json.NewDecoder(strings.NewReader(printed)).Decode(&starts); err != nil {
						t.Fatal(err)
					}
					from, to := starts[firstCaptured], starts[firstCaptured+stepsCaptured]
					wantCaptureAsOnTheTimeline(t, run, pid, from, to, rank)
				}
			})
		})
	}
}

func TestACaptureSharesCUPTI(t *testing.T) {
	t.Parallel()
	client := filepath.Join(t.TempDir(), "libtool.so")
	cupti := installed(t, "GPUPROF_TEST_CARD", "libcupti.so.12")
	output(t, exec.Command("gcc", "-shared", "-o", client, "-Wl,--no-as-needed", cupti))
	const untouched, handedBack = "subscribed True\nteardowns 0 unset\n", "subscribed True\nteardowns 1 unset\n"
	const alone = "teardowns 0 unset\n"
	tests := map[string]struct {
		printed string
		steps   int
		why     string
	}{
		"subscribed_after":                  {handedBack, 3, ""},
		"TEARDOWN_CUPTI=1 subscribed_after": {"subscribed True\nteardowns 1 1\n", 3, ""},
		"TEARDOWN_CUPTI=0 alone":            {"teardowns 0 0\n", 3, ""},
		"profiles_after":                    {"kernels 1\nkernels 1\nteardowns 1 unset\n", 3, ""},
		"subscribed_first":                  {untouched, 0, "another tool is tracing the job"},
		"imported_first":                    {untouched, 0, "has loaded nvidia-resiliency-ext"},
		"imported_during":                   {handedBack, 2, "turned to nvidia-resiliency-ext"},
		"jax_during":                        {handedBack, 2, "turned to JAX's profiler"},
		"old_cuda":                          {untouched, 0, "could not be handed back to JAX's"},
		"alone " + client:                   {alone, 0, "has loaded libtool.so"},
		"unrecorded":                        {"teardowns 1 unset\n", 3, ""},
		"SIMCARD_CUPTI_ERROR=35 alone":      {alone, 0, "failed with error 35"},
	}
	jobs := slices.Sorted(maps.Keys(tests))
	run := forking(t, cardPython(t), "cupti_clients.py", "5:8", jobs).onCard(1).finish(0)
	each := run.forks(jobs)
	for job, want := range tests {
		got := each[job]
		got.wantStepsInJSON(want.steps, want.why)
		got.wantStderr("")
		if got.stdout != want.printed {
			t.Errorf("%s printed %q, want %q", job, got.stdout, want.printed)
		}
		kernels := want.steps
		if job == "unrecorded" {
			kernels = 0
		}
		run.wantRows("SELECT count(*) FROM kernels WHERE name LIKE '%spin%' AND pid = "+got.pid, fmt.Sprint(kernels))
	}
	run.wantSaid("failed with error 35. Remedy: check", "the trace has no record of CUDA")
}
