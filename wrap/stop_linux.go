package wrap

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

// A shell starts a background job with INT ignored, so that Ctrl-C spares it.
var startedIgnoringINT = signal.Ignored(syscall.SIGINT)

// tellsToStop is true of what a user, a terminal or a scheduler cancels a job with.
func (s sent) tellsToStop(job int) bool {
	// A script may end its own helpers with `kill 0`.
	if int(s.raw.sender) == job {
		return false
	}
	switch s.number() {
	case syscall.SIGTERM:
		return true
	case syscall.SIGINT:
		return !startedIgnoringINT
	case syscall.SIGHUP:
		// nohup may be inside the command as well as around it.
		return !ignores(job, syscall.SIGHUP)
	}
	return false
}

func ignores(pid int, number syscall.Signal) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nSigIgn:")
	var mask uint64
	_, _ = fmt.Sscanf(rest, "%x", &mask)
	return mask&(1<<(number-1)) != 0
}

// lastWord gives the signal that told the job to stop, once the relay has stopped.
// A job may have ended on a signal to its group before this process has heard of it.
func (r *relay) lastWord() syscall.Signal {
	for _, number := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		takePending(number)
	}
	r.listen()
	return r.stopSignal
}
