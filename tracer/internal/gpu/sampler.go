//go:build linux

// Package gpu samples the cards of one job through NVML.
//
// A call into NVML can hang or kill its process, so only Serve makes any, in a
// subprocess. A Sampler tells that subprocess about the job and collects its rows.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// shortestInterval also separates finding a card from its first sample.
	shortestInterval = 200 * time.Millisecond
	// eagerPolls is how often to look for a first card at the shortest interval.
	eagerPolls = 10
	closeGrace = 100 * time.Millisecond
)

// Options configures a Sampler.
type Options struct {
	// Command is an argv that runs Serve on its stdin and stdout.
	Command []string
	Origin  trace.Origin
	// Epoch is the wall time at which CLOCK_MONOTONIC read zero.
	Epoch time.Time
	// Interval is one second if zero, and never less than 200 ms.
	Interval time.Duration
}

// Status is what a Sampler has and has not measured so far.
type Status struct {
	// Source is "nvml" once NVML has started, and empty if it has not.
	Source     string
	Driver     *string
	Unmeasured []trace.Unmeasured
	// Dropped counts rows that were not taken in time.
	Dropped int64
}

type limits struct {
	// Without persistence mode NVML takes seconds to wake each card.
	startTimeout time.Duration
	pollTimeout  time.Duration
	queuedRows   int
}

var defaultLimits = limits{startTimeout: time.Minute, pollTimeout: 10 * time.Second, queuedRows: 4096}

// Sampler samples a job's cards. Its methods are safe for concurrent use, and
// none waits for NVML.
type Sampler struct {
	opts    Options
	limits  limits
	closing context.Context
	close   context.CancelFunc
	done    chan struct{}

	mu      sync.Mutex
	job     processes
	rows    []trace.GPU
	sampled bool
	status  Status
}

// Start begins sampling. Whatever goes wrong becomes a reason in Status.
func Start(opts Options) *Sampler { return start(opts, defaultLimits) }

func start(opts Options, limits limits) *Sampler {
	if opts.Interval == 0 {
		opts.Interval = time.Second
	}
	opts.Interval = max(opts.Interval, shortestInterval)
	s := &Sampler{opts: opts, limits: limits, done: make(chan struct{})}
	s.closing, s.close = context.WithCancel(context.Background())
	go func() {
		defer close(s.done)
		s.finish(s.run())
	}()
	return s
}

// AddProcess notes that a process of the job appeared or called exec.
func (s *Sampler) AddProcess(pid int32, environ []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.job.add(pid, environ)
}

// UsesCUDA notes that a process added earlier has mapped libcuda.
func (s *Sampler) UsesCUDA(pid int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.job.usesCUDA(pid)
}

// RemoveProcess notes that a process has exited. Its cards stay the job's.
func (s *Sampler) RemoveProcess(pid int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.job.remove(pid)
}

// Take returns the rows sampled since the last call.
func (s *Sampler) Take() []trace.GPU {
	s.mu.Lock()
	defer s.mu.Unlock()
	rows := s.rows
	s.rows = nil
	return rows
}

// Status reports on the sampling so far.
func (s *Sampler) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	status.Unmeasured = slices.Clone(status.Unmeasured)
	return status
}

// Close allows about 100 ms for a last sample, then ends the subprocess.
// Take and Status still work afterwards.
func (s *Sampler) Close() {
	s.close()
	<-s.done
}

func (s *Sampler) run() error {
	abandoned, abandon := context.WithCancel(context.Background())
	defer abandon()
	context.AfterFunc(s.closing, func() { time.AfterFunc(closeGrace, abandon) })

	server, err := spawn(s.opts.Command)
	if err != nil {
		return fmt.Errorf("the GPU sampler did not start: %w", err)
	}
	defer server.kill()

	timeout := s.limits.startTimeout
	for polls := 1; ; polls++ {
		last := s.closing.Err() != nil
		answer, err := server.ask(abandoned, s.describeJob(), timeout)
		if err != nil {
			return err
		}
		s.accept(answer)
		if last || !answer.Working {
			return nil
		}
		timeout = s.limits.pollTimeout
		delay := s.opts.Interval
		if answer.NewCards || answer.Cards == 0 && polls < eagerPolls {
			delay = shortestInterval
		}
		select {
		case <-time.After(delay):
		case <-s.closing.Done():
		}
	}
}

func (s *Sampler) describeJob() job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.job.describe()
}

func (s *Sampler) accept(answer reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if answer.Working {
		s.status.Source = "nvml"
	}
	s.status.Driver, s.status.Unmeasured = answer.Driver, answer.Unmeasured
	for _, sample := range answer.Samples {
		s.sampled = true
		if len(s.rows) >= s.limits.queuedRows {
			s.status.Dropped++
			continue
		}
		row := sample.Row
		row.Origin = s.opts.Origin
		row.Time = s.opts.Epoch.Add(sample.Monotonic).UTC().Truncate(time.Microsecond)
		s.rows = append(s.rows, row)
	}
}

// finish records why sampling ended early, or why it never gave a row.
func (s *Sampler) finish(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil || errors.Is(err, context.Canceled) {
		if s.sampled || len(s.status.Unmeasured) > 0 {
			return
		}
		err = errTooShort
	}
	what := everything
	if s.sampled {
		what = "later GPU samples"
	}
	s.status.Unmeasured = append(s.status.Unmeasured, explain(what, err))
}
