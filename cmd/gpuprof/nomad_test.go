//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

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
	// Side by side, so that the sidecar has a neighbour to leave alone.
	for _, mode := range modes {
		c.do("cli", "job", "run", "-detach", "-var", "gpuprof="+binary, "-var", "user=trainer", "-var", "command="+string(command), script(t, "../../../docs/examples/nomad/"+mode.file+".hcl"))
	}
	for _, mode := range modes {
		var allocations []struct {
			ID, ClientStatus string
			TaskStates       map[string]struct {
				Events []struct {
					Time                 int64
					Type, DisplayMessage string
				}
			}
		}
		eventually(t, mode.job, func() bool {
			decode(t, c.command("cli", "operator", "api", "/v1/job/"+mode.job+"/allocations"), &allocations)
			return len(allocations) > 0 && allocations[0].ClientStatus != "pending" && allocations[0].ClientStatus != "running"
		})
		allocation := allocations[0]
		if events := fmt.Sprint(allocation.TaskStates[mode.task]); allocation.ClientStatus != "complete" || !strings.Contains(events, "Exit Code: 0") {
			t.Fatalf("%+v", allocation)
		}
		run := runAt(t, c.path("data/alloc", allocation.ID, "alloc/data/gpuprof"))
		run.wantLoop(mode.file, "true", "train 12 "+plantedPhases)
		run.wantSaid("Nomad job "+mode.job, "allocation "+allocation.ID, "probes = "+mode.source)
		if printed := c.read("data/alloc", allocation.ID, "alloc/logs", mode.task+"."+mode.log+".0"); !strings.Contains(printed, run.stderr.String()) || !run.report().Complete {
			t.Errorf("the run is incomplete, or its report is not in the task's log:\n%s", printed)
		}
	}
}
