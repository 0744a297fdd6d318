//go:build linux && cgo

package main

import (
	"fmt"
	"os"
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

// shellTask saves a script, and gives the command that runs it, in HCL.
func (c *cluster) shellTask(name, text string) string {
	succeed(c.t, os.WriteFile(c.path(name), []byte(text), 0o644))
	return fmt.Sprintf(`["sh", %q]`, c.path(name))
}

func (c *cluster) runJob(file, command string) {
	c.do("cli", "job", "run", "-detach",
		"-var", "gpuprof="+binary, "-var", "user=trainer", "-var", "command="+command, file)
}

func TestNomad(t *testing.T) {
	t.Parallel()
	needFullSpeed(t)
	c := newCluster(t, "nomad")
	c.do("up", installed(t, "GPUPROF_TEST_NOMAD", "bin/nomad"))
	// Nomad starts a task whether or not its sidecar is ready.
	const awaitRecorder = `until ls "$NOMAD_ALLOC_DIR"/data/gpuprof/manifest-* >/dev/null 2>&1; do sleep 0.2; done`
	command := c.shellTask("train.sh", awaitRecorder+"; exec "+c.train("planted.py")+" --steps 12")
	modes := []struct{ file, job, task, log, source string }{
		{"wrapper", "train", "train", "stderr", "python hook"},
		{"sidecar", "train-with-sidecar", "gpuprof", "stdout", "ebpf"},
	}
	submit := func(file string) { c.runJob(script(t, "../../../docs/examples/nomad/"+file+".hcl"), command) }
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
		run.wantPlantedSteps(12)
		run.wantSaid("Nomad job "+mode.job, "allocation "+allocation.ID, "probes = "+mode.source)
		// Another of Nomad's processes copies a task's output to its log.
		eventually(t, "the report in the task's log", func() bool {
			printed := c.read("data/alloc", allocation.ID, "alloc/logs", mode.task+"."+mode.log+".0")
			return strings.Contains(printed, run.stderr.String())
		})
		if !run.report().Complete {
			t.Errorf("the %s's run is incomplete", mode.file)
		}
	}
	c.wantARestartToJoinItsRun()
}

func (c *cluster) wantARestartToJoinItsRun() {
	example, _ := os.ReadFile(script(c.t, "../../../docs/examples/nomad/wrapper.hcl"))
	// Nomad would otherwise wait 15 s.
	edit := strings.NewReplacer(
		`job "train"`, `job "restarts"`,
		`task "train" {`, "restart {\n delay = \"1s\"\n}\n"+`task "train" {`)
	writeFiles(c.t, c.dir, map[string]string{"restarts.hcl": edit.Replace(string(example))})
	c.runJob(c.path("restarts.hcl"), c.shellTask("fails-once.sh", tenSteps+"; [ -e failed ] || ! touch failed"))
	allocation := c.awaitAllocation("restarts", 0)
	if allocation.ClientStatus != "complete" {
		c.t.Fatalf("%+v", allocation)
	}
	run := runAt(c.t, c.path("data/alloc", allocation.ID, "alloc/data/gpuprof"))
	run.wantAttempts("10 steps by 1", "10 steps by 1")
	run.wantSaid("Attempt 1: Exited 1", "Attempt 2: Exited 0")
}
