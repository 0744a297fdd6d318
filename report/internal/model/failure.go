package model

import (
	"fmt"
	"strings"
)

// Failure says how the job failed, or is empty if it is not known to have. Of several attempts, the last counts.
func (r *Report) Failure() string {
	exit, scheduled := r.Job.Exit, r.Job.Scheduled
	if n := len(r.Attempts); n > 1 {
		exit, scheduled = r.Attempts[n-1].Exit, r.Attempts[n-1].Scheduled
	}
	switch {
	case exit != nil && exit.Signal != nil:
		return "killed by " + *exit.Signal
	case exit != nil && exit.Code != nil && *exit.Code != 0:
		return fmt.Sprint("exited ", *exit.Code)
	case exit != nil || scheduled == nil || scheduled.ExitCode == nil:
		return ""
	}
	switch status, signal, _ := strings.Cut(*scheduled.ExitCode, ":"); {
	case signal != "0":
		return "killed by signal " + signal
	case status != "0":
		return "exited " + status
	}
	return ""
}
