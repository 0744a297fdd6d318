package driver

import (
	"errors"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file gives the reasons that GPU figures are missing, in words for the report.

// Everything is what is missing when no figure was measured.
const Everything = "GPU figures"

// CheckCard is the remedy for a card that misbehaves.
const CheckCard = "check the card with nvidia-smi, and dmesg for Xid errors"

// Reason is an error with a remedy.
type Reason struct{ Why, Remedy string }

// NewReason returns a Reason, which can be compared with ==.
func NewReason(why, remedy string) Reason { return Reason{why, remedy} }

func (r Reason) Error() string { return r.Why }

// ReasonOf returns err's reason. Any other error comes from starting the sampler.
func ReasonOf(err error) Reason {
	r := Reason{err.Error(), "check that gpuprof can start itself on this node"}
	errors.As(err, &r)
	return r
}

// Explain says that what is missing because of err.
func Explain(what string, err error) trace.Unmeasured {
	r := ReasonOf(err)
	return trace.Unmeasured{ID: "gpu", What: what, Why: r.Why, Remedy: r.Remedy}
}
