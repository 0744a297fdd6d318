// Package tracer is a recorder: it follows a job's processes, probes them,
// samples their GPUs, and writes rows to a run directory. It records on Linux
// only; package trace reads the result anywhere.
//
// It is gpuprof's own plumbing, and not meant for users.
package tracer
