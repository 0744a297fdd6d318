package wrap

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// The job-control signals are absent on purpose: their default action stops and
// continues this process along with the job, which is what the shell expects.
var forwarded = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
	syscall.SIGALRM, syscall.SIGABRT, syscall.SIGXCPU, syscall.SIGPWR,
}

// relay passes on signals that were sent to this process alone. One sent to the
// whole group, by a terminal or by kill, has reached the job already, and a
// second Ctrl-C would interrupt its clean-up. Nothing in a signal says which it
// was, so the relay asks a witness: an idle member of the same group.
type relay struct {
	signals    chan os.Signal
	witnessPID int
	witness    *os.File
	quit       chan struct{}
	running    sync.WaitGroup
	stopped    sync.Once
}

func startRelay() *relay {
	r := &relay{signals: make(chan os.Signal, 32), quit: make(chan struct{})}
	// These stay caught for good, so that a late signal or a closed standard
	// error cannot replace the job's exit status.
	signal.Notify(r.signals, forwarded...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return r
}

func (r *relay) forwardTo(pid int) {
	// Without a witness every signal is forwarded: twice is better than never.
	r.witnessPID, r.witness, _ = forkWitness()
	r.running.Go(func() {
		for {
			select {
			case received := <-r.signals:
				if sig, ok := received.(syscall.Signal); ok && !r.reached(pid, sig) {
					_ = syscall.Kill(pid, sig)
				}
			case <-r.quit:
				return
			}
		}
	})
}

func (r *relay) reached(pid int, sig syscall.Signal) bool {
	// `kill $(pidof gpuprof)` hits the witness and not the job, and a lost
	// request to end is worse than a repeated one.
	if r.witness == nil || sig == syscall.SIGTERM {
		return false
	}
	message := []byte{byte(sig)}
	_ = r.witness.SetDeadline(time.Now().Add(time.Second))
	_, err := r.witness.Write(message)
	if err == nil {
		_, err = r.witness.Read(message)
	}
	if err != nil {
		r.dismissWitness()
		return false
	}
	group, err := syscall.Getpgid(pid)
	return message[0] == 1 && err == nil && group == syscall.Getpgrp()
}

func (r *relay) dismissWitness() {
	if r.witness == nil {
		return
	}
	_ = r.witness.Close()
	_ = syscall.Kill(r.witnessPID, syscall.SIGKILL)
	_, _ = syscall.Wait4(r.witnessPID, nil, 0, nil)
	r.witness = nil
}

func (r *relay) stop() {
	r.stopped.Do(func() {
		close(r.quit)
		r.running.Wait()
		r.dismissWitness()
	})
}
