// Package probes is the eBPF source of events: it finds PyTorch, CUDA and NCCL
// in a job's processes, probes them within a budget, and puts what the probes
// say in time order.
package probes

import (
	"slices"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// TickEvery is how often Tick should be called.
	TickEvery = 250 * time.Millisecond
	// inTransit is how long a probe may take from reading the clock to being heard.
	inTransit      = int64(20 * time.Millisecond)
	calibrateEvery = int64(time.Second)
	maxProblems    = 16

	stepsFigure = "steps and phases"
)

// Options configures a Source.
type Options struct {
	// Budget is the fraction of a thread's time that probes may take.
	Budget     float64
	StepSymbol StepSymbol
	Origin     trace.Origin
	// Epoch is the wall time of the monotonic clock's zero.
	Epoch time.Time
	// Wake gets a value, if it has room, when Poll should be called at once.
	Wake chan<- struct{}
	Rank func(pid int32) *int32
	// Allows says whether a process may be probed.
	Allows func(pid int32) bool
	Emit   func(event.Event)
}

// Source probes one job. It is for one goroutine.
type Source struct {
	Options
	probes                  *bpf.Probes
	libraries               map[fileID]*library
	processes               map[int32]*process
	seen                    [nccl + 1]bool
	sawStepLibrary, sawStep bool

	batch        []bpf.Calls
	windowRows   []trace.Window
	windowNumber uint32
	calibrated   int64
	// ended is what is left of the programs that no longer run.
	ended Status
	// changing counts the goroutines that put probes on or take them off.
	changing sync.WaitGroup

	mu       sync.Mutex
	problems []trace.Unmeasured
}

// Start loads the probes. Its error wraps os.ErrPermission for a lack of privilege.
func Start(opts Options) (*Source, error) {
	probes, err := bpf.Load(opts.Wake)
	if err != nil {
		return nil, err
	}
	return &Source{Options: opts, probes: probes, libraries: map[fileID]*library{}, processes: map[int32]*process{}}, nil
}

// Mechanism names how probes are attached.
func (s *Source) Mechanism() string {
	if s.probes.Multi() {
		return "uprobe-multi"
	}
	return "perf-event uprobes"
}

// Change takes the next thing that happened in the job's process tree.
func (s *Source) Change(c tree.Change) {
	p := s.processes[c.PID]
	switch {
	case c.Kind == tree.Mapped:
		s.mapped(c)
	case c.Kind == tree.Forked:
		if p != nil { // Its pid has been reused.
			s.release(p, c.Time)
		}
		if parent := s.processes[c.Parent]; parent != nil && parent.program != nil {
			s.process(c.PID).program = parent.program.fork(c.Time)
		}
	case p == nil:
	case c.Kind == tree.Executed:
		s.endProgram(p, c.Time)
		p.queue = append(p.queue, event.Event{Kind: event.Exec, PID: c.PID, Time: c.Time})
	case c.Kind == tree.Exited:
		s.endProgram(p, c.Time)
		p.exited = c.Time
	}
}

func (s *Source) mapped(c tree.Change) {
	family := familyOf(c.Path)
	if family == none && !s.StepSymbol.isIn(c.Path) {
		return
	}
	lib, err := s.open(c.PID, c.Mapping)
	if err != nil {
		if tree.Alive(c.PID) {
			s.problem(unprobed(family, c.Path, layout.Cause(err)))
		}
		return
	}
	s.seen[family], s.sawStepLibrary = true, s.sawStepLibrary || lib.hasStep
	p := s.process(c.PID)
	if p.program == nil {
		p.program = &program{}
	}
	p.program.add(lib, c.Start-c.Offset, c.Time)
	if c.Before {
		p.program.join()
	}
}

func (s *Source) process(pid int32) *process {
	if s.processes[pid] == nil {
		s.processes[pid] = &process{pid: pid}
	}
	return s.processes[pid]
}

// Poll does what cannot wait: attaching to new libraries, emptying the ring,
// and taking probes off a function that has turned hot.
func (s *Source) Poll(now int64) {
	s.probes.Records(s.record)
	for _, p := range s.processes {
		if p.program != nil {
			s.attach(p, now)
			s.enforce(p, now)
		}
	}
}

// Tick emits the events that no earlier one can still follow, and returns the
// windows that have been settled.
func (s *Source) Tick(now int64) []trace.Window {
	s.Poll(now)
	s.probes.Sweep()
	through := min(s.readCalls(), now-inTransit)
	sampling := 0
	for _, p := range s.processes {
		if p.program.samples() {
			sampling++
		}
	}
	watermark := through
	for _, p := range s.processes {
		if p.program.samples() {
			s.planWindow(p, now, sampling)
		}
		s.settleWindows(p, now, through)
		settled := through
		if len(p.windows) > 0 {
			settled = min(through, p.windows[0].planned)
		}
		s.release(p, settled)
		watermark = min(watermark, settled)
	}
	s.Emit(event.Event{Kind: event.Tick, Time: watermark})
	// Estimates for sampled calls lean on the cost, which drifts with the node's load.
	if sampling > 0 && now-s.calibrated > calibrateEvery {
		s.probes.Calibrate()
		s.calibrated = now
	}
	rows := s.windowRows
	s.windowRows = nil
	return rows
}

// Finish ends every process, emits all that is left, and starts detaching.
func (s *Source) Finish(now int64) []trace.Window {
	for _, p := range s.processes {
		if p.exited == 0 {
			s.Change(tree.Change{Kind: tree.Exited, PID: p.pid, Time: now})
		}
	}
	s.readCalls()
	s.readCalls()
	for _, p := range s.processes {
		s.settleWindows(p, forever, forever)
		s.release(p, forever)
	}
	return s.windowRows
}

// Close waits until every probe is detached, which can take many seconds.
func (s *Source) Close() {
	s.changing.Wait()
	s.probes.Close()
	for _, lib := range s.libraries {
		_ = lib.file.Close()
	}
}

func (s *Source) wakeUp() {
	select {
	case s.Wake <- struct{}{}:
	default:
	}
}

// problem may be called from any goroutine.
func (s *Source) problem(problems ...trace.Unmeasured) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, problem := range problems {
		if len(s.problems) < maxProblems && !slices.Contains(s.problems, problem) {
			s.problems = append(s.problems, problem)
		}
	}
}

// Status is what a Source has to say beside its events.
type Status struct {
	RecordsLost, CallsLost int64
	// ProbedLate counts the forked processes that may have trained before their probes were on.
	ProbedLate int64
	// Cost is that of the process that paid the most.
	Cost         budget.Statement
	DeviceMemory []trace.DeviceMemory
	Unmeasured   []trace.Unmeasured
}

// Status reports on the job so far.
func (s *Source) Status() Status {
	status := s.ended
	status.DeviceMemory = slices.Clone(status.DeviceMemory)
	for _, p := range s.processes {
		if p.program != nil {
			p.program.report(p.pid, &status)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	status.Unmeasured = slices.Clone(s.problems)
	switch step := s.StepSymbol; {
	case step.function == "" || s.sawStep || slices.ContainsFunc(s.problems, func(u trace.Unmeasured) bool { return u.What == step.missed("").What }):
	case s.sawStepLibrary:
		status.Unmeasured = append(status.Unmeasured, step.missed("no call to "+step.function+" was seen"))
	default:
		status.Unmeasured = append(status.Unmeasured, step.missed("no process of the job mapped "+step.library))
	}
	if !s.seen[cuda] {
		status.Unmeasured = append(status.Unmeasured, trace.Unmeasured{
			What: "CUDA calls", Why: "no process of the job loaded libcuda", Remedy: "none needed for a job that runs on the CPU",
		})
	}
	return status
}
