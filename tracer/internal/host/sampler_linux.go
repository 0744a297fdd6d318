// Package host samples a job's processes, their cgroups, the node and its
// InfiniBand ports, from /proc and /sys and with no privilege.
//
// Any of those files can block. So the job, each port and each sensor is read on
// a goroutine of its own, and nothing waits long for one.
package host

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	queuedRows = 4096
	// startGrace is how long the job may be kept waiting for the first readings.
	startGrace = 50 * time.Millisecond
	// closeGrace is how long the end of a run may be kept waiting for the last.
	closeGrace = 500 * time.Millisecond
)

// Options configures a Sampler.
type Options struct {
	// PID is the job's first process. It should not have started its program, and
	// its parent should wait for no other process.
	PID int32
	// Running lifts both conditions. What the job has used so far is then left out.
	Running  bool
	Origin   trace.Origin
	Recorder string
	// Epoch is the wall time at which CLOCK_MONOTONIC read zero.
	Epoch time.Time
	// Interval is one second if zero. Ports and sensors are read less often.
	Interval time.Duration
	// Proc and Sys are /proc and /sys if empty.
	Proc, Sys string
}

// Sampler samples one job and its node. Its methods are safe for concurrent use.
type Sampler struct {
	opts    Options
	closing chan struct{}
	// begun and ended wait for the first and last readings of what is counted.
	begun, ended sync.WaitGroup

	nodeCPU, cpuPower, cpuTemperature, inletTemperature gauge

	mu sync.Mutex
	// newborn has the processes that no sample has seen, oldest first.
	newborn []int32
	// trainers is replaced, and never changed.
	trainers map[int32]bool
	rows     []trace.Host
	ports    []trace.Port
	// dropped counts the rows that were not taken in time.
	dropped int64
	// problems are by what they cost, as is reading, which says when each read in progress began.
	problems        map[string]trace.Unmeasured
	reading         map[*figure]time.Time
	hasRows, closed bool
}

// Start begins sampling. Whatever goes wrong becomes a reason in Describe.
func Start(opts Options) *Sampler {
	opts.Interval = cmp.Or(opts.Interval, time.Second)
	opts.Proc = cmp.Or(opts.Proc, "/proc")
	opts.Sys = cmp.Or(opts.Sys, "/sys")
	s := &Sampler{
		opts: opts, closing: make(chan struct{}),
		problems: map[string]trace.Unmeasured{}, reading: map[*figure]time.Time{},
	}
	go s.followGauge(&s.nodeCPU, figure{"node_cpu", "the node's CPU use"}, nodeCPU, opts.Proc)
	go s.followGauge(&s.cpuPower, figure{"cpu_power", "CPU power"}, cpuPower, opts.Sys)
	go s.followGauge(&s.cpuTemperature, figure{"cpu_temperature", "CPU temperature"}, cpuTemperature, opts.Sys)
	go s.followGauge(&s.inletTemperature, figure{"inlet_temperature", "inlet temperature"}, inletTemperature, opts.Sys)
	for _, port := range findPorts(opts.Sys) {
		s.begun.Add(1)
		s.ended.Go(func() { s.followPort(port) })
	}
	s.startJob()
	AwaitAtMost(startGrace, s.begun.Wait)
	return s
}

// AddProcess notes that the job has a new process.
func (s *Sampler) AddProcess(pid int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newborn = append(s.newborn, pid)
}

// RemoveProcess notes that a process has exited. One that was sampled is still
// followed until its parent has waited for it.
func (s *Sampler) RemoveProcess(pid int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newborn = slices.DeleteFunc(s.newborn, func(other int32) bool { return other == pid })
}

// SetTrainers tells the processes that have made a step from their workers.
func (s *Sampler) SetTrainers(pids map[int32]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !maps.Equal(s.trainers, pids) {
		s.trainers = maps.Clone(pids)
	}
}

// Take returns the rows sampled since the last call.
func (s *Sampler) Take() ([]trace.Host, []trace.Port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rows, ports := s.rows, s.ports
	s.rows, s.ports = nil, nil
	return rows, ports
}

// Describe says what has and has not been measured so far.
func (s *Sampler) Describe(m *trace.Manifest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	timeout := lo.Ternary(s.closed, closeGrace/2, staleIntervals*s.opts.Interval)
	problems := maps.Clone(s.problems)
	for f, since := range s.reading {
		if time.Since(since) > timeout {
			problems[f.what] = f.lacks("the kernel did not answer a read", "look for a stuck driver or process in dmesg")
		}
	}
	for _, what := range slices.Sorted(maps.Keys(problems)) {
		m.AddUnmeasured(problems[what])
	}
	if s.hasRows {
		m.Sources["host"] = "/proc"
	}
	m.Losses["host_samples_dropped"] = s.dropped
}

// Close takes a last sample, and gives up on it after half a second. Take and
// Describe still work afterwards.
func (s *Sampler) Close() {
	close(s.closing)
	AwaitAtMost(closeGrace, s.ended.Wait)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}

// sleep says whether the sampler is closing.
func (s *Sampler) sleep(d time.Duration) (last bool) {
	select {
	case <-time.After(d):
		return false
	case <-s.closing:
		return true
	}
}

// figure names something that may go unmeasured, for programs and for people.
type figure struct{ id, what string }

func (f figure) lacks(why, remedy string) trace.Unmeasured {
	return trace.Unmeasured{ID: f.id, What: f.what, Why: why, Remedy: remedy}
}

// watched runs read, so that Describe can say what is lost if it never returns.
func (s *Sampler) watched(f figure, read func()) {
	s.mu.Lock()
	s.reading[&f] = time.Now()
	s.mu.Unlock()
	read()
	s.mu.Lock()
	delete(s.reading, &f)
	s.mu.Unlock()
}

func (s *Sampler) note(f figure, why, remedy string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problems[f.what] = f.lacks(why, remedy)
}

func enqueue[T any](s *Sampler, queue *[]T, row T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasRows = true
	if len(*queue) < queuedRows {
		*queue = append(*queue, row)
	} else {
		s.dropped++
	}
}

// clock gives each row of a series its time, and the interval since the one before.
type clock struct {
	epoch time.Time
	last  time.Duration
}

func (c *clock) tick() (now time.Time, intervalNS int64) {
	before := c.last
	c.last = time.Duration(bpf.Now()).Truncate(time.Microsecond)
	return c.epoch.Add(c.last).UTC().Truncate(time.Microsecond), int64(c.last - before)
}
