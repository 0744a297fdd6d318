package job

import (
	"cmp"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxValueBytes = 256

// Identify gives the job that a scheduler's variables describe, or nil outside one.
func Identify(environ []string) *trace.Job {
	text := func(names ...string) *string {
		for _, name := range names {
			if value := Getenv(environ, name); value != "" {
				value = redact.Text(value) // Once it is cut, a secret may not look like one.
				return new(strings.ToValidUTF8(value[:min(len(value), maxValueBytes)], "?"))
			}
		}
		return nil
	}
	if id := text("SLURM_JOB_ID"); id != nil {
		return &trace.Job{
			Scheduler: "slurm", ID: *id, Name: text("SLURM_JOB_NAME"), User: text("SLURM_JOB_USER"), Queue: text("SLURM_JOB_PARTITION"),
			Step: text("SLURM_STEP_ID"), ArrayID: text("SLURM_ARRAY_JOB_ID"), Index: text("SLURM_ARRAY_TASK_ID"),
			Requeues: cmp.Or(number(environ, "SLURM_RESTART_COUNT"), number(environ, "SLURM_JOB_RESTART_COUNT")),
			Cluster:  text("SLURM_CLUSTER_NAME"), Account: text("SLURM_JOB_ACCOUNT"),
			Tasks: number(environ, "SLURM_STEP_NUM_TASKS"),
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
