package job_test

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/wrap/job"
)

func TestRank(t *testing.T) {
	const none = -1
	for environ, want := range map[string]int32{
		"":                                      none,
		"LOCAL_RANK=1 RANKS=2 NODE_RANK=3":      none,
		"RANK=0":                                0,
		"SLURM_PROCID=5":                        5,
		"PMI_RANK=6":                            6,
		"PMIX_RANK=7":                           7,
		"SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=8": 8,
		"SLURM_PROCID=1 RANK=9":                 9,
		"RANK=-1 SLURM_PROCID=2":                2,
		"RANK=first":                            none,
		"RANK=":                                 none,
		"RANK=4294967296":                       none,
	} {
		got := job.PlaceOf(strings.Fields(environ)).Rank
		switch {
		case got == nil && want != none:
			t.Errorf("%q: no rank, want %d", environ, want)
		case got != nil && (want == none || *got != want):
			t.Errorf("%q: rank %d, want %d", environ, *got, want)
		}
	}
}
