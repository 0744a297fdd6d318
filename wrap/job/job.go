// Package job tells who a job is to its scheduler, and who a process is within it.
// An environment is a list of NAME=value.
//
// It is gpuprof's own plumbing, and not meant for users.
package job

import (
	"cmp"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	number := func(name string) *int32 { return Number(Getenv(environ, name)) }
	for _, names := range rankVariables {
		if rank := number(names.rank); rank != nil {
			return Place{rank, number(names.size), number("TORCHELASTIC_RESTART_COUNT")}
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

// Number is nil unless the text is one from 0 up.
func Number(text string) *int32 {
	if n, err := strconv.ParseInt(text, 10, 32); err == nil && n >= 0 {
		return new(int32(n))
	}
	return nil
}

const maxValueBytes = 256

// Text is a scheduler's value as it may be stored, or nil for none.
func Text(value string) *string {
	if value == "" {
		return nil
	}
	value = redact.Text(value) // Once it is cut, a secret may not look like one.
	return new(strings.ToValidUTF8(value[:min(len(value), maxValueBytes)], "?"))
}

// Identify gives the job that a scheduler's variables describe, or nil outside one.
func Identify(environ []string) *trace.Job {
	number := func(name string) *int32 { return Number(Getenv(environ, name)) }
	text := func(name string) *string { return Text(Getenv(environ, name)) }
	if id := text("SLURM_JOB_ID"); id != nil {
		return &trace.Job{
			Scheduler: "slurm", ID: *id, Name: text("SLURM_JOB_NAME"), User: text("SLURM_JOB_USER"), Queue: text("SLURM_JOB_PARTITION"),
			Step: text("SLURM_STEP_ID"), ArrayID: text("SLURM_ARRAY_JOB_ID"), Index: text("SLURM_ARRAY_TASK_ID"),
			Requeues: cmp.Or(number("SLURM_RESTART_COUNT"), number("SLURM_JOB_RESTART_COUNT")),
			Cluster:  text("SLURM_CLUSTER_NAME"), Account: text("SLURM_JOB_ACCOUNT"),
			Tasks: number("SLURM_STEP_NUM_TASKS"),
		}
	}
	if allocation := text("NOMAD_ALLOC_ID"); allocation != nil {
		return &trace.Job{
			Scheduler:  "nomad",
			ID:         ptr.Deref(text("NOMAD_JOB_ID"), *allocation),
			Name:       text("NOMAD_JOB_NAME"),
			Queue:      text("NOMAD_NAMESPACE"),
			Step:       text("NOMAD_TASK_NAME"),
			Group:      text("NOMAD_GROUP_NAME"),
			Allocation: allocation,
			Cluster:    text("NOMAD_REGION"),
			Index:      text("NOMAD_ALLOC_INDEX"),
		}
	}
	return nil
}
