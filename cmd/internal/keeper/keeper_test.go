//go:build linux && cgo

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const answer = "7|TIMEOUT|1-02:00:00|lab|7|N/A|cpu=16,mem=64G,node=2,gres/gpumem=80G,gres/gpu=8|0|a|b"

func TestSqueuesAnswer(t *testing.T) {
	for text, want := range map[string]string{
		answer: "true TIMEOUT 26h0m0s lab a|b 8 32768",
		"8|RUNNING|5:00|x|7|1|cpu=1,node=1|0|x\n7|FAILED|30:00|(null)|7|2|cpu=1,mem=500M,node=1|0|x": "true FAILED 30m0s  x 1 500",
		"7|COMPLETING|UNLIMITED||7|N/A||0|x": "false  0s  x 0 0",
		"7|PENDING|UNLIMITED||7|N/A||0|x":    "true REQUEUED 0s  x 0 0",
		"7|RUNNING|UNLIMITED||7|N/A||1|x":    "true REQUEUED 0s  x 0 0",
		"7|RUNNING|UNLIMITED||7|N/A||0|x":    "true  0s  x 0 0",
		"":                                   "true  0s   0 0",
	} {
		j := store.Job{Job: trace.Job{ID: "7"}}
		isSettled := takeAnswer(text, &j)
		if got := fmt.Sprintf("%v %s %v %s %s %v %d", isSettled, ptr.Deref(j.State, ""), ptr.Deref(j.TimeLimit, 0), ptr.Deref(j.Account, ""),
			ptr.Deref(j.Name, ""), ptr.Deref(j.CPUs, 0), ptr.Deref(j.MemoryBytes, 0)>>20); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestASqueueThatFailsOnceIsAskedAgain(t *testing.T) {
	squeue := filepath.Join(t.TempDir(), "squeue")
	script := "#!/bin/sh\nmkdir $0.asked 2>/dev/null && exit 1\necho '" + answer + "'"
	if err := os.WriteFile(squeue, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	j := store.Job{Job: trace.Job{ID: "7"}}
	if err := askSlurm(squeue, &j); err != nil || ptr.Deref(j.State, "") != "TIMEOUT" {
		t.Errorf("got %v and %v", j.State, err)
	}
}

func FuzzSqueuesAnswer(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		j := store.Job{Job: trace.Job{ID: "7"}}
		if takeAnswer(text, &j); ptr.Deref(j.TimeLimit, 0) < 0 || ptr.Deref(j.MemoryBytes, 0) < 0 || ptr.Deref(j.Nodes, 1) < 1 {
			t.Errorf("got %+v", j)
		}
	}, answer)
}

func TestTheRecordersCgroupIsBesideSlurmds(t *testing.T) {
	for path, want := range map[string]string{
		"/system.slice/slurmd.service/slurmd":       "/system.slice",
		"/slurm.slice/nodes.service":                "/slurm.slice",
		"/system.slice/docker-1.scope/slurm/system": "/system.slice/docker-1.scope",
		"/user.slice/user-0.slice/session-1.scope":  "/user.slice/user-0.slice/session-1.scope",
	} {
		if got := besideSlurmd(path); got != want {
			t.Errorf("for %s it is under %s", path, got)
		}
	}
}
