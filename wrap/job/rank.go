// Package job tells who a process is within a distributed job.
package job

import (
	"strconv"
	"strings"
)

// torchrun's comes first: under srun it starts many ranks in one Slurm task.
var rankVariables = []string{"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}

// Rank returns the global rank that a process's environment, a list of
// NAME=value, gives it, or nil if it gives none.
func Rank(environ []string) *int32 {
	for _, name := range rankVariables {
		for _, entry := range environ {
			if value, found := strings.CutPrefix(entry, name+"="); found {
				if rank, err := strconv.ParseInt(value, 10, 32); err == nil && rank >= 0 {
					return new(int32(rank))
				}
			}
		}
	}
	return nil
}
