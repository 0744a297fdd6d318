//go:build linux && cgo

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const nobody = 65534

// asNobody runs without privilege, in a directory that it may write.
func (i *invocation) asNobody() *invocation {
	needRoot(i.t)
	i.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	for _, dir := range []string{filepath.Dir(i.Dir), i.Dir} {
		if err := os.Chmod(dir, 0o777); err != nil {
			i.t.Fatal(err)
		}
	}
	return i
}

func snapshot(t *testing.T, dir string) string {
	var files strings.Builder
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		fmt.Fprintf(&files, "%s %q\n", path, content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files.String()
}

func TestBadInputGetsOneLineAndChangesNothing(t *testing.T) {
	t.Parallel()
	used := gpuprof(t, nil, "run", "-o", "run", "--", "true").asNobody()
	used.start()
	used.wait(0)
	if err := os.Mkdir(filepath.Join(used.Dir, "locked"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(used.Dir, "script"), []byte("#!/no/such/shell\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	before := snapshot(t, used.Dir)

	for _, c := range []struct {
		args  string
		code  int
		cause string
	}{
		{"run -o locked/run -- touch ran", 125, "permission denied"},
		{"run -o locked -- touch ran", 125, "permission denied"},
		{"run -o script -- touch ran", 125, "not a directory"},
		{"run -o run -- touch ran", 125, "already holds another run; add to it with --run-id "},
		{"run --colour -- touch ran", 125, "colour"},
		{"run --budget 1 -- touch ran", 125, "percentage"},
		{"run --budget NaN% -- touch ran", 125, "percentage"},
		{"run --run-id \xff -- touch ran", 125, "UTF-8"},
		{"run --probes magic -- touch ran", 125, "magic"},
		{"run --probes ebpf -- touch ran", 125, "CAP_BPF"},
		{"run --phase data -- touch ran", 125, "PHASE=MODULE:FUNCTION"},
		{"run --phase data=train.py:get_batch -- touch ran", 125, "__main__"},
		{"run --phase lunch=a:b -- touch ran", 125, "no phase"},
		{"run --phase data=a:b --phase eval=a:b -- touch ran", 125, "same function"},
		{"run --probes off --phase data=a:b -- touch ran", 125, "needs the Python hook"},
		{"run --step-symbol step -- touch ran", 125, "LIBRARY:FUNCTION"},
		{"run --step-symbol libfoo:step -- touch ran", 125, "CAP_BPF"},
		{"run --probes python --step-symbol libfoo:step -- touch ran", 125, "needs eBPF"},
		{"run --user root -- touch ran", 125, "only root"},
		{"run --user no-such-user -- touch ran", 125, "no user"},
		{"run --recorder /bin/true -- touch ran", 125, "capabilities"},
		{"run --hang-after 5 -- touch ran", 125, "with its unit"},
		{"run --tokens-per-step many -- touch ran", 125, "4M"},
		{"run --peak-flops 989 -- touch ran", 125, "989T"},
		{"report --by group .", 2, "--by user"},
		{"report --by job locked", 2, "no run in or below"},
		{"diff run", 2, "two runs"},
		{"diff run script", 2, "not a JSON report"},
		{"check run", 2, "nothing to check"},
		{"check run --max", 2, "needs an argument"},
		{"check --limits absent run", 2, "no such file"},
		{"check --max step.p50=1s --format yaml run", 2, "junit"},
		{"export -o script run", 2, "no steps"},
		{"export --steps 9:3 run", 2, "100:110"},
		{"watch locked", 2, "no run in locked"},
		{"watch absent", 2, "no such file"},
		{"watch run run", 2, "one directory"},
		{"serve absent", 2, "no such file"},
		{"serve --listen 0.0.0.0:0 run", 2, "--token auto"},
		{"serve --listen 7719 run", 2, "127.0.0.1:7719"},
		{"serve --token= run", 2, "empty"},
		{"nomad sidecar", 2, "no Nomad task"},
		{"slurm", 2, "prolog, epilog or check"},
		{"slurm check --config script.toml", 2, "no such file"},
		{"slurm prolog --log /dev/null", 0, "SLURM_JOB_ID"},
		{"attach", 2, "--pid N or --cgroup"},
		{"attach 123", 2, "--pid N or --cgroup"},
		{"attach --pid 5 --cgroup locked", 2, "one job"},
		{"attach --pid -1", 2, "process's number"},
		{"attach --pid 0", 2, "no process 0"},
		{"attach --pid 2147483647", 2, "no process"},
		{fmt.Sprint("attach --pid ", os.Getpid()), 2, "not this user's own"},
		{"attach --pid 2147483647 --duration 5", 2, "with its unit"},
		{"attach --pid 2147483647 --probes python", 2, "cannot enter a running job"},
		{"attach --cgroup locked", 2, "not a cgroup"},
		{"run", 125, "no command"},
		{"run -o new --", 125, "no command"},
		{"run -o new/run -- no-such-command", 127, "command not found"},
		{"run -o new/run -- ./script", 127, "interpreter"},
		{"run -o new/run -- ./locked", 126, "is a directory"},
		{"report locked", 2, "not a gpuprof run"},
		{"report absent", 2, "no such file"},
		{"report", 2, "no run directory"},
		{"report --format yaml run", 2, "yaml"},
		{"report run --colour", 2, "colour"},
		{"--colour", 2, "colour"},
		{"python train.py", 2, "gpuprof run -- python train.py"},
	} {
		t.Run(c.args, func(t *testing.T) {
			bad := gpuprof(t, nil, strings.Fields(c.args)...).asNobody()
			bad.Dir = used.Dir
			bad.start()
			bad.wait(c.code)
			if line := bad.stderr.String(); strings.Count(line, "\n") != 1 || !strings.Contains(line, c.cause) || !strings.Contains(line, "; ") || bad.stdout.Len() > 0 {
				t.Errorf("printed %q and %q, want one line with %q and a remedy", &bad.stdout, line, c.cause)
			}
			if after := snapshot(t, used.Dir); after != before {
				t.Error("the directory changed")
			}
		})
	}
}

func TestCommandWithNoStepsGetsAUsefulReport(t *testing.T) {
	t.Parallel()
	run := profiling(t, nil, "--", "sh", "-c", "cat; sleep 0.3; exit 3")
	run.Stdin = strings.NewReader("passed through")
	run.start()
	run.wait(3)
	run.wantSaid("Exited 3", "CPU time", "largest process", "3 processes", "no process of the job loaded PyTorch", "Profiling cost")
	if report := run.report(); run.stdout.String() != "passed through" || !report.Complete || report.Steps.Count != 0 || report.Steps.Phases["data"] != nil {
		t.Errorf("printed %q and reported %+v", &run.stdout, report)
	}
}

func TestWithoutPrivilegeTheJobRunsAndTheReportSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	run := gpuprof(t, []string{"GPUPROF_OUTPUT=run"}, "run", "true").asNobody()
	run.start()
	run.wait(0)
	run.wantSaid("may not use eBPF", "CAP_BPF")
	if report := run.report(); !report.Complete || report.Overhead["probe_pct"] != nil {
		t.Errorf("%+v, want a complete run with no probe cost", report)
	}
}

func TestCommandsWithOneRunIDShareADirectory(t *testing.T) {
	t.Parallel()
	first := gpuprof(t, nil, "run", "--run-id", "job7", "--probes", "off", "--", "true")
	second := gpuprof(t, nil, first.Args[1:]...)
	second.Dir = first.Dir
	first.start()
	second.start()
	first.wait(0)
	second.wait(0)
	var report struct{ Recorders []any }
	reading := gpuprof(t, nil, "report", filepath.Join(first.Dir, "gpuprof-job7"), "--format", "json")
	reading.Stdout = nil
	if decode(t, reading.Cmd, &report); len(report.Recorders) != 2 {
		t.Errorf("the run has %d recorders, want 2", len(report.Recorders))
	}
}
