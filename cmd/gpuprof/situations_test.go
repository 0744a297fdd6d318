//go:build linux && cgo

package main

import (
	"os/exec"
	"testing"
)

func situation(t *testing.T, name string, flags ...string) *invocation {
	needRoot(t)
	args := append(append([]string{"run", "-o", "run"}, flags...), "--", python(t), script(t, "situations.py"), name)
	// Under Slurm, all that one task spawns starts with its rank.
	return gpuprof(t, []string{"GLOO_SOCKET_IFNAME=lo", "SLURM_PROCID=0", "SLURM_NTASKS=1"}, args...)
}

// asBothUsers gives a job's runs as root and as nobody.
func asBothUsers(t *testing.T, name string, flags ...string) []*invocation {
	runs := []*invocation{situation(t, name, flags...), situation(t, name, flags...).unprivileged()}
	sideBySide(runs...)
	return runs
}

func TestStepsThatAreEasyToMiscount(t *testing.T) {
	throughEachSource(t, func(t *testing.T, profile profiler, _ sources) {
		loops := expectations{
			"reused_batches": "train 20 data=0 forward=8 backward=20 optimizer=10",
			"resumed":        plainSteps,
			"threads":        "train 20 " + plainPhases,
		}
		loops.check(t, profile(append([]string{"--", python(t), script(t, "situations.py")}, loops.names()...)...))
	})
}

func TestACrashBeforeTheFirstUpdateIsNoStep(t *testing.T) {
	t.Parallel()
	situation(t, "crashes_while_accumulating").finish(1).wantSaid("No training steps", "ended in its 5th micro-batch")
}

func TestWaitingForAPrefetchThreadIsInputBound(t *testing.T) {
	t.Parallel()
	run := situation(t, "prefetched_then_validated").finish(0)
	run.wantRows("SELECT kind, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "eval,10", "train,30")
	run.report().wantFindings(t, "input_bound forward")
	run.report().wantWhere(t, "input_bound", "prefetched_then_validated", "ready.get()")
}

func TestAStallAtEachEpochGetsTheCureForItsCause(t *testing.T) {
	restart, persist := situation(t, "workers_restart").unprivileged(), situation(t, "workers_persist")
	sideBySide(restart, persist)
	restart.report().wantFindings(t, "epoch_stalls data")
	restart.wantSaid("Give the DataLoader persistent_workers=True")
	persist.report().wantFindings(t)

	hooked, probed := situation(t, "slow_sampler"), situation(t, "slow_sampler", "--probes", "ebpf")
	sideBySide(hooked, probed)
	hooked.report().wantFindings(t, "epoch_stalls data")
	hooked.wantSaid("what the sampler or the dataset does")
	probed.report().wantFindings(t, "epoch_stalls other")
}

func TestASweepIsNoDrift(t *testing.T) {
	hooked, probed := situation(t, "sweep").unprivileged(), situation(t, "sweep", "--probes", "ebpf")
	sideBySide(hooked, probed)
	hooked.wantRows("SELECT list(n) FROM (SELECT count(*) n FROM steps GROUP BY stretch)", `"[14, 14, 14, 14, 14]"`)
	hooked.wantSaid("from step 56")
	hooked.report().wantFindings(t)
	probed.report().wantFindings(t)
}

func TestTooManyThreads(t *testing.T) {
	run := situation(t, "too_many_threads").unprivileged().finish(0)
	run.report().wantFindings(t, "cpu_starved")
	run.wantSaid("PyTorch's number of threads")
}

func TestRanksThatAScriptStartsAreCompared(t *testing.T) {
	for _, run := range asBothUsers(t, "one_rank_uploads") {
		run.wantRows("SELECT rank, world_size, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "0,2,48", "1,2,48")
		run.report().wantWhere(t, "straggler", "upload", "sleep")
		run.wantSaid("Rank 1 on", "every 8 steps", "Ranks, mean step")
		part := string(output(t, exec.Command(binary, "report", "--rank", "1", "--steps", "9:16", run.runDir())))
		wantPhrases(t, part, "only on rank 1, steps 9 to 15", "7 steps", "Nothing found")
	}
	for _, run := range asBothUsers(t, "even_ranks") {
		run.report().wantFindings(t)
	}
	for _, run := range asBothUsers(t, "one_rank_runs_out", "--hang-after", "2s") {
		run.wantSaid("Rank 1 had a batch fewer than the others, and waits in another collective, `all_reduce`")
	}
}
