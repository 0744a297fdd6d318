//go:build linux && cgo

package main

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// These test what the hook sends. The findings that come of it are tested by replays.

func cardJob(t *testing.T, way, job string, env map[string]string, args ...string) *invocation {
	t.Helper()
	c := cases.Case{Job: "../../../gpuprof/testdata/" + job, Python: "CARD", Args: args, Env: env}
	run := prepareCase(t, c, way)
	run.start()
	run.wait(0)
	return run
}

// waitsOfJob is what card_waits.py prints.
type waitsOfJob struct {
	Steps []struct {
		Way string
		NS  int64
	}
	Mapped string
}

func TestEachWaitIsTimedAsWhatItIs(t *testing.T) {
	t.Parallel()
	ways := map[string]struct {
		column       string
		synchronizes int64
	}{
		"item": {"synchronize_ns", 1}, "many items": {"synchronize_ns", 500}, "mask": {"synchronize_ns", 1},
		"if": {"synchronize_ns", 1}, "cpu": {"synchronize_ns", 1}, "device": {"synchronize_ns", 1},
		"stream": {"synchronize_ns", 1}, "event": {"synchronize_ns", 1}, "another thread": {"synchronize_ns", 1},
		"pageable": {"pageable_copy_ns", 0}, "small pageable": {"pageable_copy_ns", 1}, "pinned": {"pinned_copy_ns", 1},
		"free": {"allocator_ns", 0}, "not blocking": {}, "launches": {},
	}
	var bare waitsOfJob
	decode(t, exec.Command(installed(t, "GPUPROF_TEST_CARD", "with-card"), installed(t, "GPUPROF_TEST_CARD", "python"),
		"-B", script(t, "card_waits.py")), &bare)
	inEachWay(t, []string{cases.User, cases.Root}, func(t *testing.T, way string) {
		run, job := cardJob(t, way, "card_waits.py", nil), waitsOfJob{}
		succeed(t, json.Unmarshal(run.stdout.Bytes(), &job))
		if job.Mapped != bare.Mapped || !strings.Contains(job.Mapped, "r--p") {
			t.Errorf("the libraries are mapped as %s, and bare as %s", job.Mapped, bare.Mapped)
		}
		rows := run.recorded().Rows.Steps
		// Load can eat into a wait, so each way is judged by its step that waited longest.
		longest, launches := map[string]trace.Step{}, map[string]int64{}
		for i, step := range job.Steps[1:] {
			row, want := rows[i+1], ways[step.Way]
			if *row.Synchronizes != want.synchronizes || totalOf(row, want.column) > step.NS {
				t.Errorf("%s has %d synchronizes and %d of %d ns", step.Way, *row.Synchronizes, totalOf(row, want.column), step.NS)
			}
			if totalOf(row, want.column) >= totalOf(longest[step.Way], want.column) {
				longest[step.Way], launches[step.Way] = row, *row.Launches
			}
		}
		for name, want := range ways {
			const leastNS = 10e6
			row := longest[name]
			if ns := totalOf(row, want.column); want.column != "" && ns < leastNS {
				t.Errorf("%s has %d in %s", name, ns, want.column)
			}
			if isOwnWait := want.column != "" && name != "another thread"; isOwnWait && *row.GPUWaitNS < leastNS ||
				!isOwnWait && way == cases.User && *row.GPUWaitNS > 0 {
				t.Errorf("%s has %d in gpu_wait", name, *row.GPUWaitNS)
			}
		}
		if more := launches["launches"] - launches["not blocking"]; more != 300 {
			t.Errorf("300 launches were counted as %d", more)
		}
	})
}

func totalOf(row trace.Step, column string) int64 {
	for name, value := range row.EachReading() {
		if name == column && *value != nil {
			return **value
		}
	}
	return 0
}

func TestTheHookTellsTheSettingsThatAreInEffect(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"plain":              "products=PRODUCTS torch.fp32_conv_flops=CONVOLUTIONS optimizer.kernels=foreach optimizer.best_kernels=fused torch.tf32_matmul=false torch.compiled=",
		"frozen":             "products=FORWARD",
		"many_reads":         "torch.commonest_wait=synchronize_ns torch.commonest_wait.in_model=false LINE",
		"many_copies":        "torch.commonest_wait=pageable_copy_ns torch.commonest_wait.in_model=true LINE",
		"autocast":           "products=0 torch.fp32_conv_flops=0",
		"new_tf32":           "torch.tf32_matmul=true",
		"fused":              "optimizer.kernels=fused",
		"not_fused":          "optimizer.kernels=each_tensor",
		"resumed":            "optimizer.counters_on_card=true",
		"compiled":           "torch.compiled=true",
		"anomalies":          "torch.anomaly_detection=true",
		"anomalies_at_first": "torch.anomaly_detection=false",
		"blocking":           "torch.launch_blocking=true",
		"unblocked":          "torch.launch_blocking=false",
		"too_late":           "torch.launch_blocking=",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := map[string]map[string]string{"unblocked": {"CUDA_LAUNCH_BLOCKING": "1"}}[name]
			run := cardJob(t, cases.User, "card_settings.py", env, name)
			var report struct {
				Context  map[string]string
				Findings []struct{ ID string }
			}
			decode(t, exec.Command(binary, "report", "--format", "json", run.runDir()), &report)
			counted := strings.Fields(run.stdout.String())
			want = strings.NewReplacer("FORWARD", counted[0], "PRODUCTS", counted[1], "CONVOLUTIONS", counted[2],
				"LINE", "line="+counted[3]).Replace(want)
			report.Context["products"] = run.query("SELECT DISTINCT fp32_matmul_flops FROM steps WHERE step > 0")
			report.Context["line"], _, _ = strings.Cut(report.Context["torch.commonest_wait.line"], " ")
			for setting := range strings.FieldsSeq(want) {
				if key, value, _ := strings.Cut(setting, "="); report.Context[key] != value {
					t.Errorf("%s is %q, want %q", key, report.Context[key], value)
				}
			}
			isFound := false
			for _, f := range report.Findings {
				isFound = isFound || f.ID == "debug_setting"
			}
			if isFound != (name == "anomalies" || name == "blocking") || strings.Contains(run.stderr.String(), "hook failed") {
				t.Errorf("the report is\n%s", &run.stderr)
			}
		})
	}
}
