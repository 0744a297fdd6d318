//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// When Nomad stops a task, it sometimes kills its own executor before it has read the task's exit code.
const nomadLostExitCode = "executor: error waiting on process"

type nomadAllocation struct {
	ID, ClientStatus string
	CreateIndex      int
	TaskStates       map[string]struct {
		Events []struct {
			Time                 int64
			Type, DisplayMessage string
		}
	}
}

func (a nomadAllocation) said(task, text string) bool {
	return strings.Contains(fmt.Sprint(a.TaskStates[task]), text)
}

func (c *cluster) awaitAllocation(job string, createdAfter int) (ended nomadAllocation) {
	eventually(c.t, job, func() bool {
		var allocations []nomadAllocation
		decode(c.t, c.command("cli", "operator", "api", "/v1/job/"+job+"/allocations"), &allocations)
		for _, a := range allocations {
			if a.CreateIndex > createdAfter && a.ClientStatus != "pending" && a.ClientStatus != "running" {
				ended = a
				return true
			}
		}
		return false
	})
	return ended
}

func TestNomad(t *testing.T) {
	needFullSpeed(t)
	t.Parallel() // Nomad may take half a minute to notice its own node.
	c := newCluster(t, "nomad")
	c.do("up", installed(t, "GPUPROF_TEST_NOMAD", "bin/nomad"))
	command, _ := json.Marshal(strings.Fields(c.python("planted.py") + " --steps 12"))
	modes := []struct{ file, job, task, log, source string }{
		{"wrapper", "train", "train", "stderr", "python hook"},
		{"sidecar", "train-with-sidecar", "gpuprof", "stdout", "ebpf"},
	}
	submit := func(file string) {
		c.do("cli", "job", "run", "-detach", "-var", "gpuprof="+binary, "-var", "user=trainer", "-var", "command="+string(command), script(t, "../../../docs/examples/nomad/"+file+".hcl"))
	}
	// Side by side, so that the sidecar has a neighbour to leave alone.
	for _, mode := range modes {
		submit(mode.file)
	}
	for _, mode := range modes {
		allocation := c.awaitAllocation(mode.job, 0)
		for retries := 2; retries > 0 && allocation.said(mode.task, nomadLostExitCode); retries-- {
			t.Logf("Nomad lost the exit code, so the job runs again: %+v", allocation)
			c.do("cli", "job", "stop", "-detach", mode.job)
			submit(mode.file)
			allocation = c.awaitAllocation(mode.job, allocation.CreateIndex)
		}
		if allocation.ClientStatus != "complete" || !allocation.said(mode.task, "Exit Code: 0") {
			t.Fatalf("%+v", allocation)
		}
		run := runAt(t, c.path("data/alloc", allocation.ID, "alloc/data/gpuprof"))
		run.stdout.WriteString(c.read("data/alloc", allocation.ID, "alloc/logs/train.stdout.0")) // It says how late the job ran.
		run.wantLoop(mode.file, "true", "train 12 "+plantedPhases)
		run.wantSaid("Nomad job "+mode.job, "allocation "+allocation.ID, "probes = "+mode.source)
		if printed := c.read("data/alloc", allocation.ID, "alloc/logs", mode.task+"."+mode.log+".0"); !strings.Contains(printed, run.stderr.String()) || !run.report().Complete {
			t.Errorf("the run is incomplete, or its report is not in the task's log:\n%s", printed)
		}
	}
	c.wantARestartToJoinItsRun()
}

func (c *cluster) wantARestartToJoinItsRun() {
	example, _ := os.ReadFile(script(c.t, "../../../docs/examples/nomad/wrapper.hcl"))
	// Nomad would otherwise wait 15 s.
	edit := strings.NewReplacer(`job "train"`, `job "restarts"`, `task "train" {`, "restart {\n delay = \"1s\"\n}\n"+`task "train" {`)
	writeFiles(c.t, c.dir, map[string]string{"restarts.hcl": edit.Replace(string(example)), "fails-once.sh": tenSteps + "; [ -e failed ] || ! touch failed"})
	output(c.t, exec.Command("chmod", "a+r", c.path("fails-once.sh")))
	command := fmt.Sprintf(`command=["sh", %q]`, c.path("fails-once.sh"))
	c.do("cli", "job", "run", "-detach", "-var", "gpuprof="+binary, "-var", "user=trainer", "-var", command, c.path("restarts.hcl"))
	allocation := c.awaitAllocation("restarts", 0)
	if allocation.ClientStatus != "complete" {
		c.t.Fatalf("%+v", allocation)
	}
	run := runAt(c.t, c.path("data/alloc", allocation.ID, "alloc/data/gpuprof"))
	run.wantAttempts("10 steps by 1", "10 steps by 1")
	run.wantSaid("Attempt 1: Exited 1", "Attempt 2: Exited 0")
}
