package trace

import "github.com/gpuprof/gpuprof/tracer/redact"

// Redacted gives a copy with no secret in its command, its context or its job's name.
// A manifest that gpuprof writes or reads is so already.
func (m Manifest) Redacted() Manifest {
	m.Command, m.Context, m.Job = redact.Command(m.Command), redact.Settings(m.Context), m.Job.Redacted()
	return m
}

// Redacted gives a copy with no secret in its name, or nil for nil.
func (j *Job) Redacted() *Job {
	if j == nil {
		return nil
	}
	clean := *j
	clean.Name = redact.Optional(j.Name)
	return &clean
}
