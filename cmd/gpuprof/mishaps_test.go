//go:build linux && cgo

package main

import (
	"fmt"
	"testing"
)

func TestARankThatCrashesIsNamed(t *testing.T) {
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`gpuprof run -o run -- $1 -m torch.distributed.run --nproc-per-node 2 --master-port $3 $2 segfault`,
			python(t), script(t, "mishaps.py"), fmt.Sprint(freePort(t))).finish(1)
		run.wantSaid("died of SIGSEGV after 20 steps")
		if found := run.report().Findings; len(found) == 0 || found[0].ID != "process_died" || *found[0].Rank != 1 {
			t.Errorf("the findings are %+v", found)
		}
	})
}

func TestAWorkerThatLeaksAndIsKilledIsNamed(t *testing.T) {
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`gpuprof run -o run -- "$@" worker`, python(t), script(t, "mishaps.py")).finish(1)
		run.wantSaid("A loader worker of process", "was killed by SIGKILL after", "Its memory grew from", "Look in the dataset")
		run.wantNotSaid("losses")
	})
}

func TestChildrenThatTrainAsTheirProbesGoOnKeepTheirSteps(t *testing.T) {
	throughEachSource(t, func(t *testing.T, profile profiler, by sources) {
		run := profile("--", python(t), script(t, "mishaps.py"), "forks")
		run.wantRows("SELECT count(*), min(steps) >= 10, max(steps) <= 20 FROM (SELECT count(*) AS steps FROM steps GROUP BY pid)", "32,true,true")
		if total := run.report().Steps.Total; total < 32*20 && by.hook {
			t.Errorf("there are %d steps", total)
		} else if total < 32*20 {
			run.wantSaid("the first steps of forked processes")
		}
	})
}
