package job

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzEnvironment(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		environ := strings.Split(text, " ")
		if place, job := PlaceOf(environ), Identify(environ); place.Rank != nil && *place.Rank < 0 || job != nil && job.ID == "" {
			t.Errorf("got %+v and %+v", place, job)
		}
	}, "RANK=3 WORLD_SIZE=8 SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1", "NOMAD_ALLOC_ID=a NOMAD_JOB_ID=b NOMAD_ALLOC_INDEX=0")
}
