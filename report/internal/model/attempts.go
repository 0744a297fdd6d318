package model

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Attempt is one of the times that the job was started.
type Attempt struct {
	// Number is the attempt's number, from 1.
	Number int `json:"attempt"`
	// These are as for the whole run.
	Command    []string    `json:"command"`
	Scheduled  *trace.Job  `json:"scheduled"`
	Recorders  []string    `json:"recorders"`
	Complete   bool        `json:"complete"`
	StartedAt  *time.Time  `json:"started_at"`
	RecordedNS *int64      `json:"recorded_ns"`
	Exit       *trace.Exit `json:"exit"`
	// Steps and Duration are the most steps of any process, and the step time. Both are nil if the rows name no
	// recorder.
	Steps    *int64        `json:"steps"`
	Duration *Distribution `json:"duration"`
	// Basis is as in "steps".
	Basis *Basis `json:"basis"`
}

// Death is a process that ended badly.
type Death struct {
	Host string `json:"host"`
	trace.Death
}
