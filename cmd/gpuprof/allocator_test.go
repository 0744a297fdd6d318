//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
)

const gibibyte, fromCases = 1 << 30, "../../../gpuprof/testdata/"

// seenByJob is what testdata/allocators.py read of its own allocator.
type seenByJob struct {
	// Steps has the allocated bytes, the reserved bytes and the segments freed so far.
	Steps [][3]int64
	Peaks []int64
	Limit int64
}

type reportedMemory struct {
	Peak     int64 `json:"peak_allocated_bytes"`
	Headroom int64 `json:"headroom_bytes"`
	At       struct {
		Kind   string `json:"step_kind"`
		Step   *int64
		Phase  string
		ByStep int64 `json:"by_step"`
	} `json:"peak_at"`
}

func (m *reportedMemory) place() string {
	return strings.Join(strings.Fields(fmt.Sprint(m.At.Kind, " ", ptr.Deref(m.At.Step, -1), " ", m.At.Phase)), " ")
}

func (i *invocation) memory() *reportedMemory {
	var report struct{ Memory *reportedMemory }
	decode(i.t, exec.Command(binary, "report", "--format", "json", i.runDir()), &report)
	return report.Memory
}

func allocatorJob(t *testing.T, way, args string, env map[string]string, flags ...string) (*invocation, seenByJob) {
	t.Helper()
	job := cases.Case{Job: fromCases + "allocators.py", Python: "CARD", Args: strings.Fields(args), Env: env}
	run := prepareCase(t, job, way, flags...)
	run.start()
	run.wait(0)
	var seen seenByJob
	succeed(t, json.Unmarshal(run.stdout.Bytes(), &seen))
	return run, seen
}

func (i *invocation) wantStepsAsSeen(seen seenByJob) {
	i.t.Helper()
	var rows []string
	for _, step := range seen.Steps {
		rows = append(rows, fmt.Sprintf("%d,%d", step[0], step[1]))
	}
	i.wantRows("SELECT allocated_bytes, reserved_bytes FROM steps WHERE kind = 'train' ORDER BY step", rows...)
}

func (i *invocation) wantPeak(seen seenByJob, place string) {
	i.t.Helper()
	got, peak := i.memory(), slices.Max(seen.Peaks)
	if got == nil || got.Peak != peak || got.Headroom != seen.Limit-peak || got.place() != place {
		i.t.Fatalf("the memory is %+v at %q, want a peak of %d at %q under %d",
			got, got.place(), peak, place, seen.Limit)
	}
}

func TestTheAllocatorsFiguresAreTheJobsOwn(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ job, way, flags, place string }{
		{"in_phase forward", cases.User, "", "train 7 forward"},
		{"in_phase backward", cases.Root, "", "train 7 backward"},
		{"in_phase optimizer", cases.User, "--device-timing off", "train 7 optimizer"},
		{"in_phase other", cases.Root, "--device-timing off", "train 8 other"},
		{"on_a_thread", cases.User, "", "train 7 backward"},
		{"startup", cases.Root, "", "-1 startup"},
		{"startup_with_no_loader", cases.User, "", "-1 startup"},
		{"evaluation", cases.User, "", "eval 0 forward"},
		{"evaluation", cases.Root, "", "eval 0 forward"},
		{"ending", cases.User, "", "-1 ending"},
		{"graphed", cases.User, "", "-1"},
	} {
		t.Run(c.job+" "+c.way, func(t *testing.T) {
			t.Parallel()
			run, seen := allocatorJob(t, c.way, c.job, nil, strings.Fields(c.flags)...)
			run.wantStepsAsSeen(seen)
			run.wantPeak(seen, c.place)
		})
	}
}

func TestAJobThatResetsItsPeaksReadsWhatItWouldHave(t *testing.T) {
	t.Parallel()
	bare := exec.Command(installed(t, "GPUPROF_TEST_CARD", "with-card"), installed(t, "GPUPROF_TEST_CARD", "python"),
		"-B", script(t, "allocators.py"), "resets")
	var want seenByJob
	decode(t, bare, &want)
	if want.Peaks[7] < 3*gibibyte || want.Peaks[8] > gibibyte {
		t.Fatalf("the job's peaks are %v", want.Peaks)
	}
	inEachWay(t, []string{cases.User, cases.Root}, func(t *testing.T, way string) {
		run, seen := allocatorJob(t, way, "resets", nil)
		if !slices.Equal(seen.Peaks, want.Peaks) || !slices.Equal(seen.Steps, want.Steps) {
			t.Errorf("the job read %v, and bare %v", seen, want)
		}
		run.wantPeak(seen, "train 7 backward")
	})
}

func TestAStepHasItsOwnFreesAndRetries(t *testing.T) {
	t.Parallel()
	run, _ := allocatorJob(t, cases.User, "frees", nil)
	run.wantRows(`SELECT count(segments_freed), count(*) FILTER (segments_freed != step % 2), sum(allocator_retries)
		FROM steps`, "11,0,0")
	run, _ = allocatorJob(t, cases.Root, "retries", nil)
	run.wantRows("SELECT step, allocator_retries FROM steps WHERE allocator_retries > 0", "5,1")
}

func TestShortStepsAreSampledAndKeepTheTruePeak(t *testing.T) {
	t.Parallel()
	run, seen := allocatorJob(t, cases.User, "short_steps", nil, "--budget", "0.1%")
	run.wantRows("SELECT count(allocated_bytes) < 1500, sum(segments_freed) FILTER (step > 1000) > 0 FROM steps",
		"true,true")
	const sampled = "SELECT step, allocated_bytes, coalesce(segments_freed, -1) FROM steps WHERE allocated_bytes NOTNULL"
	for row := range strings.Lines(run.query(sampled)) {
		var step, allocated, freed int64
		_, err := fmt.Sscanf(row, "%d,%d,%d", &step, &allocated, &freed)
		own := seen.Steps[step]
		if err != nil || allocated != own[0] || freed >= 0 && freed != own[2]-seen.Steps[step-1][2] {
			t.Fatalf("the row is %q, and the job read %v: %v", row, seen.Steps[max(step-1, 0):step+1], err)
		}
	}
	got := run.memory()
	if got.Peak != seen.Peaks[0] || ptr.Deref(got.At.Step, 0) != 1501 && got.At.ByStep < 1501 {
		t.Errorf("the memory is %+v at %q, want a peak of %d", got, got.place(), seen.Peaks[0])
	}
}

func TestHeadroomKeepsToTheJobsFraction(t *testing.T) {
	t.Parallel()
	run, seen := allocatorJob(t, cases.User, "fraction", nil)
	seen.Limit = 20 * gibibyte
	run.wantPeak(seen, "train 7 forward")
}

func TestHeadroomLeavesOutAnotherProcess(t *testing.T) {
	t.Parallel()
	run, seen := allocatorJob(t, cases.User, "beside_another", nil)
	var report struct {
		Ranks []struct{ Memory reportedMemory }
	}
	decode(t, exec.Command(binary, "report", "--format", "json", run.runDir()), &report)
	if got := report.Ranks[0].Memory; seen.Limit > 50*gibibyte || got.Headroom != seen.Limit-seen.Peaks[0] {
		t.Errorf("the memory is %+v, with a limit of %d", got, seen.Limit)
	}
}

func TestAProcessWithSeveralCardsHasItsFullestOnesPeak(t *testing.T) {
	t.Parallel()
	run, seen := allocatorJob(t, cases.User, "second_card", map[string]string{"SIMCARD_COUNT": "2"})
	if got := run.memory(); got.Peak != 3*gibibyte || got.Headroom != seen.Limit-got.Peak {
		t.Errorf("the memory is %+v, with a limit of %d", got, seen.Limit)
	}
}

func TestAnotherBackendHasNoFigures(t *testing.T) {
	t.Parallel()
	env := map[string]string{"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
	run, _ := allocatorJob(t, cases.User, "startup", env)
	run.wantRows("SELECT count(*), count(allocated_bytes), count(segments_freed) FROM steps", "12,0,0")
	if got := run.memory(); got != nil {
		t.Errorf("the memory is %+v", got)
	}
}

// The simulated card has no JAX, so the job stands in for a GPU's memory_stats.
func TestJAXsPoolIsReadFromInside(t *testing.T) {
	t.Parallel()
	record := func(args ...string) *invocation {
		run := prepareCase(t, cases.Case{Job: fromCases + "jax_pool.py", Python: "JAX", Args: args}, cases.User)
		run.start()
		run.wait(0)
		return run
	}
	run := record("pool")
	run.wantRows(`SELECT count(*) FILTER (allocated_bytes = (1 << 30) + step), min(reserved_bytes) >> 30,
		count(segments_freed) FROM steps`, "12,60,0")
	run.wantPeak(seenByJob{Peaks: []int64{5 * gibibyte}, Limit: 60 * gibibyte}, "train 7")
	if got := record().memory(); got != nil {
		t.Errorf("on the CPU, the memory is %+v", got)
	}
}
