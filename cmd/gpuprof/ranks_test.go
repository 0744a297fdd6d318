//go:build linux && cgo

package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

type finding struct {
	ID, Host, Phase, Summary, Evidence string
	Rank                               *int
	Where                              *place
	StepCostNS                         float64 `json:"step_cost_ns"`
}

// wantFindings takes each as "id rank phase".
func (r jsonReport) wantFindings(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		if f.Rank != nil {
			f.ID += fmt.Sprint(" ", *f.Rank)
		}
		got = append(got, strings.TrimSpace(f.ID+" "+f.Phase))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("findings are %q, want %q: %+v", got, want, r.Findings)
	}
}

// wantNamed leaves out the findings that are about no rank, such as waiting on a machine that is short of cores.
func (r jsonReport) wantNamed(t *testing.T, want ...string) {
	t.Helper()
	r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f finding) bool {
		return !slices.Contains([]string{"hang", "straggler", "missing_ranks", "truncated_rank"}, f.ID)
	})
	r.wantFindings(t, want...)
}

func inLockstep(t *testing.T, faults ...string) []string {
	return append([]string{
		"--hang-after", "2s", "--", python(t), "-m", "torch.distributed.run", "--nproc-per-node", "2", "--max-restarts", "1", "--monitor-interval", "0.1",
		"--master-port", fmt.Sprint(freePort(t)), script(t, "lockstep.py"), "--rank", "1",
	}, faults...)
}

func TestStragglerAndStuckRankAreNamed(t *testing.T) {
	throughEachSource(t, func(t *testing.T, profile profiler, by sources) {
		run := profile(inLockstep(t, "--fault", "slow", "--fault", "stuck", "--seconds", "6")...)
		report := run.report()
		report.wantNamed(t, "hang 1 forward", "straggler 1 forward")
		at := slices.IndexFunc(report.Findings, func(f finding) bool { return f.ID == "straggler" })
		cost, delay := time.Duration(report.Findings[at].StepCostNS), run.timed("delay")
		if (cost - delay).Abs() > 10*ms {
			t.Errorf("the straggler costs %v a step, and timed its delay at %v", cost, delay)
		}
		report.wantWhere(t, "straggler", "<module>", "time.sleep(0.05)")
		report.wantWhere(t, "hang", "<module>", "time.sleep(args.seconds)")
		// The warning comes while the job is alive, so before the report.
		warning, _, _ := strings.Cut(run.stderr.String(), "Exited 0")
		wantPhrases(t, warning, "the job may have hung", "rank 1 (pid", "is in forward, and never arrived")
		run.wantSaid("and then went on", map[bool]string{
			false: "rank 0 in comm after 5 steps and", true: "rank 0 in backward after 5 steps; rank 1 in forward after 5 steps.",
		}[!by.probes])
	})
}

func TestALongCheckpointOrCompilationIsNoHang(t *testing.T) {
	throughEachSource(t, func(t *testing.T, profile profiler, _ sources) {
		run := profile(inLockstep(t, "--fault", "saves", "--fault", "computes", "--seconds", "4.5")...)
		if run.report().wantNamed(t); strings.Contains(run.stderr.String(), "hung") {
			t.Error("it warned of a hang")
		}
	})
}

func TestRestartsAreKeptApart(t *testing.T) {
	t.Parallel()
	run := profile(t, []string{"GLOO_SOCKET_IFNAME=lo"}, inLockstep(t, "--fault", "dies once")...)
	run.wantRows("SELECT restart, rank, any_value(world_size), count(*) FROM steps GROUP BY ALL ORDER BY ALL", "0,0,2,8", "0,1,2,8", "1,0,2,20", "1,1,2,20")
	run.wantSaid("torchrun restarted the ranks", "8, then 20 steps")
	run.report().wantNamed(t)
}
