//go:build linux && cgo

package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func twoRanks(t *testing.T, loop string, flags ...string) *invocation {
	needRoot(t)
	return gpuprof(t, []string{"GLOO_SOCKET_IFNAME=lo"}, slices.Concat([]string{"run", "-o", "run"}, flags, []string{
		"--", python(t), "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", fmt.Sprint(freePort(t)),
		script(t, "culprits.py"), loop, "12",
	})...)
}

// awaitHang waits until the job is found to hang in a function.
func (i *invocation) awaitHang(function string) {
	i.t.Helper()
	eventually(i.t, "a hang in "+function, func() bool {
		run, err := trace.Open(i.runDir())
		return err == nil && run.Manifests[0].Hang != nil && strings.Contains(fmt.Sprint(run.Manifests[0].Hang.Stacks), function)
	})
}

func (i *invocation) release() {
	i.t.Helper()
	if err := os.WriteFile(filepath.Join(i.Dir, "released"), nil, 0o644); err != nil {
		i.t.Fatal(err)
	}
	i.wait(0)
}

// It mostly sleeps, through the default timeout.
func TestAStuckRankOfTwoIsNamedWithNoFlags(t *testing.T) {
	runs := []*invocation{twoRanks(t, "stuck"), twoRanks(t, "stuck").unprivileged()}
	for _, run := range runs {
		run.start()
		t.Cleanup(func() { _ = os.WriteFile(filepath.Join(run.Dir, "released"), nil, 0o644) })
	}
	for _, run := range runs {
		eventually(t, "steps", func() bool {
			found, err := trace.Open(run.runDir())
			return err == nil && len(found.Manifests[0].Ranks) == 2
		})
	}
	const waiting, stuck = "rank 0 is in `take_step` at plant.py", "rank 1 is in `await_file` at culprits.py"
	for _, run := range runs {
		run.awaitHang("await_file")
		for _, job := range [][]string{{run.runDir()}, {run.Dir}, {"--pid", fmt.Sprint(run.Process.Pid)}} {
			now := string(output(t, exec.Command(binary, append([]string{"stacks"}, job...)...)))
			if wantPhrases(t, now, waiting, stuck, "stuck_rank (/"); strings.Contains(now, "elastic") {
				t.Errorf("the launcher is among the ranks:\n%s", now)
			}
		}
	}
	for _, run := range runs {
		run.release()
		warning, report, _ := strings.Cut(run.stderr.String(), "Exited 0")
		wantPhrases(t, warning, waiting, stuck, "calling `backward`")
		wantPhrases(t, report, "At the hang, "+waiting, "At the hang, "+stuck)
		run.report().wantNamed(t, "hang 1 forward")
		run.report().wantWhere(t, "hang", "await_file", "time.sleep")
		wantPhrases(t, string(output(t, exec.Command(binary, "stacks", run.runDir()))), "When it was found to hang", stuck)
	}
}

func TestHangsThatLeaveLittleSign(t *testing.T) {
	for _, c := range []struct{ loop, finding, function, phrase string }{
		{"spinning", "hang 1 forward", "spin_on_file", "rank 1 is running in `spin_on_file`"},
		{"stuck_early", "hang 1 forward", "await_file", "before its third step"},
		{"stuck_in_start_up", "hang 1 startup", "await_file", "in startup after 0 steps"},
		{"stuck_worker", "hang", "await_file", "1 loader worker (pid"},
	} {
		t.Run(c.loop, func(t *testing.T) {
			t.Parallel()
			run := twoRanks(t, c.loop, "--hang-after", "3s")
			if c.loop == "stuck_worker" {
				run = culprit(t, c.loop, 12, "--hang-after", "3s")
			}
			run.start()
			t.Cleanup(func() { _ = os.WriteFile(filepath.Join(run.Dir, "released"), nil, 0o644) })
			run.awaitHang(c.function)
			run.release()
			run.wantSaid(c.phrase)
			run.report().wantNamed(t, c.finding)
			run.report().wantWhere(t, "hang", c.function, "")
		})
	}
}

func TestAttachTellsAJobThatHasHungFromOneThatRuns(t *testing.T) {
	needRoot(t)
	job := exec.Command(python(t), script(t, "culprits.py"), "stuck_alone", "12")
	job.Dir = t.TempDir()
	stdout, _ := job.StdoutPipe()
	stuck := startJob(t, job)
	running, _ := training(t)
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	attach := func(pid int, probes string) *invocation {
		return gpuprof(t, nil, "attach", "--pid", fmt.Sprint(pid), "-o", "run", "--hang-after", "3s", "--duration", "8s", "--probes", probes)
	}
	// With no probes there are no marks, so only its stacks show that it moves.
	hung, well := attach(stuck, "auto"), attach(running, "off")
	sideBySide(hung, well)
	hung.report().wantWhere(t, "hang", "await_file", "time.sleep")
	hung.wantSaid("the job may have hung", "is in `await_file`")
	well.report().wantFindings(t)
}
