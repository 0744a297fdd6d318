package main

import (
	"bufio"
	"fmt"
	"math"
	"net"
	"syscall"
	"time"
)

// job is a workload that waits for turns. Each of its ranks connects to the
// socket "turns" in its directory and sends its pid. It then answers each line
// that holds an amount of work with "START END STALLED MEDIAN", in nanoseconds,
// and exits when the socket closes.
type job struct {
	*launch
	*process
	listener *net.UnixListener
	workers  []worker
	// done counts the steps or launches that each rank was given.
	done int
}

type worker struct {
	net.Conn
	replies *bufio.Reader
	pid     int
}

// timing is a turn as the workload timed it. Only launch_turns.c gives the
// time in launches of over 200 µs, and the median launch.
type timing struct{ elapsed, stalled, median time.Duration }

// start starts a job without waiting for it. The caller must close it.
func (b *bench) start(l *launch) *job {
	listener := must(net.ListenUnix("unix", &net.UnixAddr{Name: l.path("turns")}))
	p := spawn(b.commandFor(l), l.path("job.log"))
	go func() {
		<-p.exited
		_ = listener.Close()
	}()
	return &job{launch: l, process: p, listener: listener}
}

// startReady starts a job and waits until it can take a turn.
func (b *bench) startReady(l *launch) *job {
	j := b.start(l)
	if err := j.awaitReady(); err != nil {
		j.close()
		check(err)
	}
	return j
}

func (b *bench) startProfiled(w workload, flags ...string) *job {
	return b.startReady(b.profile(b.prepare(w), flags...))
}

func (j *job) awaitReady() error {
	_ = j.listener.SetDeadline(time.Now().Add(timeout))
	for range j.ranks {
		conn, err := j.listener.Accept()
		if err == nil {
			w := worker{Conn: conn, replies: bufio.NewReader(conn)}
			err = w.read(&w.pid)
			j.workers = append(j.workers, w)
		}
		if err != nil {
			return j.explain(fmt.Errorf("never got ready: %w", err))
		}
	}
	return nil
}

func (w worker) read(values ...any) error {
	_ = w.SetReadDeadline(time.Now().Add(timeout))
	_, err := fmt.Fscanln(w.replies, values...)
	return err
}

// take has the job do some work, timed from its first rank's start to its last one's end.
func (j *job) take(work int) timing {
	j.order(work)
	return j.collect()
}

func (j *job) order(work int) {
	j.done += work
	for _, w := range j.workers {
		_, _ = fmt.Fprintln(w, work) // A rank that has gone shows in collect.
	}
}

func (j *job) collect() (t timing) {
	first, last := time.Duration(math.MaxInt64), time.Duration(0)
	for _, w := range j.workers {
		var start, end time.Duration
		if err := w.read(&start, &end, &t.stalled, &t.median); err != nil {
			check(j.explain(fmt.Errorf("did not finish its turn: %w", err)))
		}
		first, last = min(first, start), max(last, end)
	}
	t.elapsed = last - first
	return t
}

// work gives the job one turn after another, and at least one.
func (j *job) work(length time.Duration) {
	start := time.Now()
	j.take(j.turn)
	for time.Since(start) < length {
		j.take(j.turn)
	}
}

// finish lets the job exit by itself.
func (j *job) finish() {
	j.hangUp()
	check(j.wait())
}

// close ends the job if it has not finished.
func (j *job) close() {
	j.hangUp()
	_ = j.stop(syscall.SIGTERM)
}

func (j *job) hangUp() {
	for _, w := range j.workers {
		_ = w.Close()
	}
}
