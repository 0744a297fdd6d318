//go:build linux && cgo

package main

import (
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
)

func TestARankThatCrashesIsNamed(t *testing.T) {
	t.Parallel()
	run := liveCase(t, "rank-crashes", cases.User).finish(1)
	run.wantSaid("died of SIGSEGV after 20 steps")
	run.recorded().Want(t, cases.Answer{"findings.0.id": "process_died", "findings.0.rank": 1.0})
}

func TestAWorkerThatLeaksAndIsKilledIsNamed(t *testing.T) {
	t.Parallel()
	run := liveCase(t, "worker-leaks-and-dies", cases.Root).finish(1)
	run.wantSaid("A loader worker of process", "was killed by SIGKILL after", "Its memory grew from")
	run.recorded().Want(t, cases.Answer{"findings.0.id": "process_died"})
}

func TestChildrenThatTrainAsTheirProbesGoOnKeepTheirSteps(t *testing.T) {
	t.Parallel()
	run := liveCase(t, "fork-and-train", cases.Root).finish(0)
	run.recorded()
	run.wantRows("SELECT count(*), min(n), max(n) FROM (SELECT count(*) AS n FROM steps GROUP BY pid)", "48,20,20")

	// With no hook the probes may come too late, and must then say so.
	probed := liveCase(t, "fork-and-train", cases.EBPF).finish(0)
	if probed.query("SELECT count(*) FROM steps") != "960" {
		probed.wantSaid("first steps of forked processes")
	}
	probed.wantRows("SELECT max(n) <= 20 FROM (SELECT count(*) AS n FROM steps GROUP BY pid)", "true")
}
