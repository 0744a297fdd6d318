// Package job tells who a job is to its scheduler, and who a process is within it.
// An environment is a list of NAME=value.
//
// It is gpuprof's own plumbing, and not meant for users.
package job

import (
	"strconv"
	"strings"
)

// torchrun's come first: under srun it starts many ranks in one Slurm task.
var rankVariables = []struct{ rank, size string }{
	{"RANK", "WORLD_SIZE"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"PMIX_RANK", "SLURM_STEP_NUM_TASKS"},
	{"PMI_RANK", "PMI_SIZE"},
	// SLURM_NTASKS is also set for a batch script, which is only one of them.
	{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
}

// Place is a process's place among the ranks. What its environment does not give is nil.
type Place struct {
	Rank, WorldSize *int32
	// Restart is how many times torchrun had restarted the ranks.
	Restart *int32
}

// PlaceOf reads a process's environment.
func PlaceOf(environ []string) Place {
	for _, names := range rankVariables {
		if rank := number(environ, names.rank); rank != nil {
			return Place{rank, number(environ, names.size), number(environ, "TORCHELASTIC_RESTART_COUNT")}
		}
	}
	return Place{}
}

// Getenv finds a variable in a list of NAME=VALUE.
func Getenv(environ []string, name string) string {
	for _, entry := range environ {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

func number(environ []string, name string) *int32 {
	if n, err := strconv.ParseInt(Getenv(environ, name), 10, 32); err == nil && n >= 0 {
		return new(int32(n))
	}
	return nil
}
