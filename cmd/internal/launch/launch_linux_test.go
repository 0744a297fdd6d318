//go:build cgo

package launch

import (
	"slices"
	"strings"
	"testing"
)

func launchIn(variables string, above ...ancestor) Launch {
	return describe(strings.Fields(variables), above)
}

func TestOnlyAPersonsOwnDirectoryHasNoFallback(t *testing.T) {
	if plan := launchIn("").Plan("prof", ""); plan.Dir != "prof" || plan.Placement.Fallbacks != nil || plan.Placement.Job != "" {
		t.Errorf("by hand: %+v", plan)
	}
	if plan := launchIn("").Plan("", ""); !strings.HasPrefix(plan.Dir, "gpuprof-") || len(plan.Placement.Fallbacks) < 3 {
		t.Errorf("with no -o: %+v", plan)
	}
	for variables, beside := range map[string]string{
		"SLURM_JOB_ID=7":                     "prof-slurm-7",
		"NOMAD_ALLOC_ID=ab-12":               "prof-nomad-ab-12",
		"PBS_JOBID=9[2].head/../x":           "prof-pbs-9_2__head____x",
		"LSB_JOBID=4 LSB_JOBINDEX=2":         "prof-lsf-4-2",
		"JOB_ID=4 SGE_TASK_ID=2":             "prof-sge-2-4",
		"FLUX_JOB_ID=f2":                     "prof-flux-f2",
		"RANK=1 WORLD_SIZE=2":                "prof-ranks-",
		"PMI_RANK=1 PMI_SIZE=2":              "prof-ranks-",
		"GPUPROF_MARKS=/tmp/outer/marks":     "prof-20",
		"SLURM_JOB_ID=7 RANK=0 WORLD_SIZE=2": "prof-slurm-7",
	} {
		plan := launchIn(variables).Plan("prof/", "")
		if fallbacks := plan.Placement.Fallbacks; len(fallbacks) == 0 || !strings.HasPrefix(fallbacks[0], beside) {
			t.Errorf("%s: the fallbacks are %q, want %s first", variables, fallbacks, beside)
		}
	}
}

func TestALaunchersRanksAgreeOnOneRun(t *testing.T) {
	runOf := func(rank, variables, launcher string) string {
		own := "RANK=" + rank + " LOCAL_RANK=" + rank + " WORLD_SIZE=2 " + variables
		// Each rank has a shell of its own between it and the launcher.
		plan := launchIn(own, ancestor{id: "shell" + rank, env: strings.Fields(own)}, ancestor{id: launcher}).Plan("", "")
		return plan.Dir + " " + plan.Placement.NewRunID
	}
	const oneNode, twoNodes = "LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none", "LOCAL_WORLD_SIZE=1 MASTER_ADDR=n1 MASTER_PORT=5"
	if runOf("0", oneNode, "a") != runOf("1", oneNode, "a") || runOf("0", twoNodes, "a") != runOf("1", twoNodes, "b") {
		t.Error("the ranks of one launch differ")
	}
	if runOf("0", oneNode, "a") == runOf("0", oneNode, "b") {
		t.Error("two launches are taken for one")
	}
}

func TestEveryRunOfAJobMayBeJoinedByTheOthers(t *testing.T) {
	var ids []string
	for _, variables := range []string{
		"", "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=2",
		"SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_RESTART_COUNT=1", "RANK=0 WORLD_SIZE=2",
	} {
		placement := launchIn("SLURM_JOB_ID=7 "+variables).Plan("", "").Placement
		if placement.Job != "slurm-7" || !strings.HasPrefix(placement.NewRunID, "slurm-7.") || slices.Contains(ids, placement.NewRunID) {
			t.Errorf("%s: %+v after %q", variables, placement, ids)
		}
		ids = append(ids, placement.NewRunID)
	}
}

func TestARunIDStandsInForTheJob(t *testing.T) {
	if plan := launchIn("SLURM_JOB_ID=7").Plan("", "a/b"); plan.Dir != "gpuprof-a_b" || plan.Placement.Job != "" {
		t.Errorf("%+v", plan)
	}
}
