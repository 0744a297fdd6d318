package host

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A sample that takes more system calls than callsPerInterval puts off the next.
	// In BenchmarkSample, a sample of 1, 72 and 2,000 processes takes 0.3, 2.5 and 85 ms of CPU time,
	// and samples come 1, 1.5 and 30 s apart.
	callsPerInterval = 400
	mostIntervals    = 30
	mostDescriptors  = 1024
)

var jobFigures = figure{"job_usage", "the job's CPU, memory and I/O"}

// job makes the rows of the host table.
type job struct {
	clock     clock
	processes *processSet
	cgroups   *cgroupWatcher
	network   *networkWatcher
	node      *nodeWatcher
	memory    memoryWatcher
	// hasPast means that the next sample would hold all that the job used before.
	hasPast bool
}

func (s *Sampler) startJob() {
	s.begun.Add(1)
	s.ended.Go(func() {
		var j *job
		s.watched(jobFigures, func() { j = watchJob(s.opts) })
		s.begun.Done()
		defer j.close()
		// The first sample is early, to see a short command alive.
		for delay, last := s.opts.Interval/5, false; !last; {
			last = s.sleep(delay)
			s.watched(jobFigures, func() { delay = s.opts.Interval * intervalsFor(s.sampleJob(j, last)) })
		}
	})
}

func intervalsFor(calls int) time.Duration {
	return time.Duration(min(1+calls/callsPerInterval, mostIntervals))
}

func watchJob(opts Options) *job {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	j := &job{
		clock:     clock{epoch: opts.Epoch},
		processes: newProcessSet(opts.Proc, opts.PID, int(min(limit.Cur/4, mostDescriptors))),
		cgroups:   watchCgroups(opts.Proc, opts.PID), node: watchNode(opts.Proc),
		network: watchNetwork(opts.Proc, opts.Sys, opts.PID),
	}
	if opts.Running {
		// The first process's parent may wait for others too.
		j.hasPast, j.processes.launcher = true, 0
	}
	j.clock.tick()
	return j
}

func (s *Sampler) sampleJob(j *job, last bool) (calls int) {
	s.mu.Lock()
	newborn, trainers := s.newborn, s.trainers
	s.newborn = nil
	s.mu.Unlock()
	for _, pid := range newborn {
		j.processes.Add(pid)
	}

	row := trace.Host{Origin: s.opts.Origin, Recorder: s.opts.Recorder}
	row.Time, row.IntervalNS = j.clock.tick()
	calls = j.processes.Sample(&row, last)
	j.cgroups.Sample(&row)
	j.network.Sample(&row)
	j.node.Sample(&row)
	if err := j.memory.Sample(&row, j.processes, trainers); err != nil {
		s.note(figure{"shared_pages", "what a forked process shares with its parent"},
			err.Error(), "take the job's memory as an upper bound")
	}
	row.NodeCPUPct, row.CPUPowerW = s.nodeCPU.latest(), s.cpuPower.latest()
	row.CPUTemperatureC, row.InletTemperatureC = s.cpuTemperature.latest(), s.inletTemperature.latest()
	if !j.hasPast {
		enqueue(s, &s.rows, row)
	}
	j.hasPast = false

	if j.processes.Overflowed {
		s.note(figure{"some_processes", "memory and run-queue wait of some processes"},
			fmt.Sprintf("the job had over %d at once", maxProcesses), "spread the job over more nodes, or start fewer workers")
	}
	return calls
}

func (j *job) close() {
	j.processes.Close()
	j.cgroups.Close()
	j.network.Close()
	j.node.Close()
}

const (
	// A gauge is read gaugeIntervals apart, and its reading stands for staleIntervals at most.
	gaugeIntervals = 5
	staleIntervals = 12
)

// gauge is a figure that is slow or costly to read, so that rows take its latest reading.
type gauge struct{ reading atomic.Pointer[reading] }

type reading struct {
	value   *float64
	expires time.Time
}

func (g *gauge) latest() *float64 {
	if r := g.reading.Load(); r != nil && time.Now().Before(r.expires) {
		return r.value
	}
	return nil
}

// followGauge reads the sensor that find gives under dir. A node may have none, which is no problem.
func (s *Sampler) followGauge(g *gauge, f figure, find func(dir string) sensor, dir string) {
	var read sensor
	s.watched(f, func() { read = find(dir) })
	if read == nil {
		return
	}
	worked := false
	// The first readings are closer together, for a short command's sake.
	for delay := s.opts.Interval / 8; ; delay = min(2*delay, gaugeIntervals*s.opts.Interval) {
		var value *float64
		var err error
		s.watched(f, func() { value, err = read(time.Now()) })
		g.reading.Store(&reading{value, time.Now().Add(staleIntervals * s.opts.Interval)})
		switch {
		case value != nil && !worked:
			worked = true
			s.mu.Lock()
			delete(s.problems, f.what)
			s.mu.Unlock()
		case errors.Is(err, fs.ErrPermission):
			s.note(f, "only root may read the sensor", "run as root")
			return
		case err != nil && !worked:
			s.note(f, err.Error(), "check the sensor's driver in dmesg")
		}
		if s.sleep(delay) {
			return
		}
	}
}
