package model

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/utils/ptr"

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

// Completed is the one state in which Slurm leaves a job that ended well.
const Completed = "COMPLETED"

// Failure says how the job failed, or is empty if it is not known to have. Of several attempts, the last counts.
func (r *Report) Failure() string { return failure(r.Job.Exit, r.Job.Scheduled) }

// Failure says how the attempt failed, or is empty if it is not known to have.
func (a Attempt) Failure() string { return failure(a.Exit, a.Scheduled) }

func failure(exit *trace.Exit, scheduled *trace.Job) string {
	own, told := ptr.Deref(exit, trace.Exit{}), ptr.Deref(scheduled, trace.Job{})
	status, signal, _ := strings.Cut(ptr.Deref(told.ExitCode, "0:0"), ":")
	switch state := ptr.Deref(told.State, Completed); {
	case own.Signal != nil:
		return "killed by " + *own.Signal
	case ptr.Deref(own.Code, 0) != 0:
		return fmt.Sprint("exited ", *own.Code)
	// For FAILED, the exit code says more.
	case state != Completed && (state != "FAILED" || status == "0" && signal == "0"):
		return "ended as " + state
	case signal != "0":
		return "killed by signal " + signal
	case status != "0":
		return "exited " + status
	case own.StopSignal != nil:
		return "stopped by " + *own.StopSignal
	}
	return ""
}
