package wrap

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// senderGrace is how long a sender may take to get from this process to the witness. timeout
	// signals its child and then the group, and schedulers walk a list of pids.
	senderGrace = 50 * time.Millisecond
	// witnessMemory is the same for the other way round, and allows for a busy machine too.
	witnessMemory = 250 * time.Millisecond
	maxRounds     = 8
)

// relay passes on signals that were sent to this process alone. One sent to the
// whole group, by a terminal or by kill, has reached the job already, and a
// second would interrupt its clean-up. Nothing in a signal says which it was, so
// the relay looks for the same signal, from the same sender, at a witness: an
// idle member of the group. With no witness it passes on every signal, since
// twice is better than never.
type relay struct {
	job              int
	caughtFD, quitFD int
	// caught are the signals that have yet to be decided, oldest first.
	caught  []sent
	witness witness
	// stopSignal is the first that told the job to stop.
	stopSignal syscall.Signal

	quitting atomic.Bool
	running  sync.WaitGroup
}

func startRelay() (r *relay, err error) {
	r = &relay{}
	if r.caughtFD, err = catchSignals(); err == nil {
		r.quitFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	}
	return r, err
}

func (r *relay) forwardTo(pid int, command []string) {
	r.job, r.witness = pid, startWitness(command)
	r.running.Go(func() {
		for !r.quitting.Load() {
			r.listen()
			r.witness.listen()
			r.decide()
			awaitInput(r.nextDeadline(), r.caughtFD, r.witness.fd, r.quitFD)
		}
	})
}

// listen reports whether any signal has come.
func (r *relay) listen() bool {
	fresh, _ := readSignals(r.caughtFD, senderGrace)
	// As in the kernel, each of these cancels the other.
	opposite := map[syscall.Signal]syscall.Signal{syscall.SIGTSTP: syscall.SIGCONT, syscall.SIGCONT: syscall.SIGTSTP}
	for _, s := range fresh {
		r.caught = slices.DeleteFunc(r.caught, func(old sent) bool { return old.number() == opposite[s.number()] })
		r.caught = append(r.caught, s)
		if r.stopSignal == 0 && s.tellsToStop(r.job) {
			r.stopSignal = s.number()
		}
	}
	return len(fresh) > 0
}

func (r *relay) nextDeadline() (next time.Time) {
	for _, s := range slices.Concat(r.caught, r.witness.seen) {
		if next.IsZero() || s.deadline.Before(next) {
			next = s.deadline
		}
	}
	return next
}

func (r *relay) witnessed(s sent) bool { return slices.ContainsFunc(r.witness.seen, s.sameAs) }

func (r *relay) decide() {
	for {
		if len(r.caught) > 0 && time.Now().After(r.caught[0].deadline) && !r.witnessed(r.caught[0]) {
			r.witness.catchUp()
		}
		var decided sent
		switch at := slices.IndexFunc(r.caught, r.witnessed); {
		case at >= 0:
			decided = r.caught[at]
			r.absorb(decided)
		case len(r.caught) > 0 && time.Now().After(r.caught[0].deadline):
			decided, r.caught = r.caught[0], r.caught[1:]
			decided.forward(r.job)
		default:
			r.witness.seen = slices.DeleteFunc(r.witness.seen, func(s sent) bool { return time.Now().After(s.deadline) })
			return
		}
		if decided.number() == syscall.SIGTSTP {
			suspend() // The shell waits for this process to stop.
		}
	}
}

// absorb forgets a signal that the job has had from its sender.
func (r *relay) absorb(s sent) {
	if s.number() >= firstRealTime {
		// These are queued, so each has a twin of its own.
		r.caught, r.witness.seen = withoutFirst(r.caught, s), withoutFirst(r.witness.seen, s)
	} else {
		// The kernel merges the others, and not alike for every process, so a burst counts as a whole.
		r.awaitBurst(s.number())
		// What the witness has had beyond this process stays for a while: another thread
		// may have taken that signal from the kernel, and not yet have run its handler.
		for slices.ContainsFunc(r.caught, s.sameAs) && r.witnessed(s) {
			r.caught, r.witness.seen = withoutFirst(r.caught, s), withoutFirst(r.witness.seen, s)
		}
		r.caught = slices.DeleteFunc(r.caught, s.sameAs)
	}
	if group, err := syscall.Getpgid(r.job); err == nil && group != syscall.Getpgrp() {
		s.forward(r.job)
	}
}

func withoutFirst(signals []sent, s sent) []sent {
	at := slices.IndexFunc(signals, s.sameAs)
	return slices.Delete(signals, at, at+1)
}

// awaitBurst returns when this process and the witness have told of the same calls to kill.
func (r *relay) awaitBurst(number syscall.Signal) {
	for range maxRounds {
		r.witness.catchUp()
		// This changes nothing, but takes a lock that a signal to the group holds until every member has it.
		_ = syscall.Setpgid(0, syscall.Getpgrp())
		takePending(number)
		if !r.listen() {
			return
		}
	}
}

func (r *relay) stop() {
	if r.quitting.Swap(true) {
		return
	}
	_, _ = unix.Write(r.quitFD, binary.NativeEndian.AppendUint64(nil, 1))
	r.running.Wait()
	_ = unix.Close(r.quitFD)
	r.witness.dismiss()
	releaseTSTP()
}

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
