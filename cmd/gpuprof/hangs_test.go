//go:build linux && cgo

package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// hangAfter is long enough that a busy machine does not look like a hang.
const hangAfter = "10s"

// startStuck starts a case that hangs until it is released.
func startStuck(t *testing.T, name, way string, flags ...string) *invocation {
	run := liveCase(t, name, way, append(flags, "--hang-after", hangAfter)...)
	run.start()
	t.Cleanup(func() { _ = os.WriteFile(filepath.Join(run.Dir, "released"), nil, 0o644) })
	return run
}

// awaitHang waits until the job is found to hang where the cases do.
func (i *invocation) awaitHang() {
	i.t.Helper()
	eventually(i.t, "a hang", func() bool {
		run, err := trace.Open(i.runDir())
		return err == nil && run.Manifests[0].Hang != nil &&
			strings.Contains(fmt.Sprint(run.Manifests[0].Hang.Stacks), "await_release")
	})
}

func (i *invocation) release() {
	i.t.Helper()
	writeFiles(i.t, i.Dir, map[string]string{"released": ""})
	i.wait(0)
}

var stuckInRelease = cases.Answer{"findings.0.id": "hang", "findings.0.where.function": "await_release"}

// anyState is for a process that polls as it waits, and so may be caught running.
func anyState(text string) string { return strings.ReplaceAll(text, " is running in ", " is in ") }

func TestAStuckRankOfTwoIsNamed(t *testing.T) {
	t.Parallel()
	const waiting, stuck = "rank 0 is in `train` at cpu.py", "rank 1 is in `await_release` at cpu.py"
	run := startStuck(t, "rank-stuck", cases.Root)
	run.awaitHang()
	for _, job := range [][]string{{run.runDir()}, {run.Dir}, {"--pid", fmt.Sprint(run.Process.Pid)}} {
		now := string(output(t, exec.Command(binary, append([]string{"stacks"}, job...)...)))
		if wantPhrases(t, anyState(now), waiting, stuck, "stick_rank_1 (/"); strings.Contains(now, "elastic") {
			t.Errorf("the launcher is among the ranks:\n%s", now)
		}
	}
	run.release()
	// The warning comes while the job is alive, so before the report.
	warning, report, _ := strings.Cut(anyState(run.stderr.String()), "Bottleneck:")
	wantPhrases(t, warning, "the job may have hung", waiting, stuck, "calling `backward`")
	wantPhrases(t, report, "At the hang, "+waiting, "At the hang, "+stuck, "rank 0 in comm after 6 steps")
	recorded := run.recorded()
	recorded.Want(t, stuckInRelease)
	recorded.Want(t, cases.Answer{"findings.0.rank": 1.0, "findings.0.phase": "forward"})
	afterwards := string(output(t, exec.Command(binary, "stacks", run.runDir())))
	wantPhrases(t, anyState(afterwards), "When it was found to hang", stuck)
}

func TestAStuckWorkerIsNamedWithNoPrivilege(t *testing.T) {
	t.Parallel()
	run := startStuck(t, "worker-stuck", cases.User, "--range", "__main__:Items.__getitem__")
	run.awaitHang()
	run.release()
	run.wantSaid("1 loader worker (pid")
	run.recorded().Want(t, stuckInRelease)
	run.wantRows("SELECT count(*), count(DISTINCT pid) FROM spans WHERE name = '__main__:Items.__getitem__'", "12,2")
}

func TestAttachTellsAJobThatHasHungFromOneThatRuns(t *testing.T) {
	t.Parallel()
	needRoot(t)
	job := exec.Command(python(t), reachableJob(t, "cpu.py"), "stuck-alone")
	job.Dir = t.TempDir()
	stdout, _ := job.StdoutPipe()
	stuck := startJob(t, job)
	running, _ := training(t)
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	attach := func(pid int, probes string) *invocation {
		run := gpuprof(t, []string{journalVariable + "=1"},
			"attach", "--pid", fmt.Sprint(pid), "-o", "run", "--hang-after", hangAfter, "--probes", probes)
		run.start()
		return run
	}
	// With no probes there are no marks, so only its stacks show that it moves. It is watched for the longer.
	well := attach(running, "off")
	eventually(t, "its stacks", func() bool {
		run, err := trace.Open(well.runDir())
		return err == nil && len(run.Manifests[0].Starting) > 0
	})
	hung := attach(stuck, "auto")
	hung.awaitHang()
	for _, run := range []*invocation{hung, well} {
		_ = run.Process.Signal(os.Interrupt)
		run.wait(0)
	}
	hung.recorded().Want(t, stuckInRelease)
	wantPhrases(t, anyState(hung.stderr.String()), "the job may have hung", "is in `await_release`")
	well.recorded().Want(t, cases.Answer{"hang": nil})
}
