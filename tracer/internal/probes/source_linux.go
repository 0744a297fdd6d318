// Package probes is the eBPF source of events: it finds PyTorch, CUDA and NCCL
// in a job's processes, and probes them within a budget.
package probes

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// inTransit is how long a probe may take from reading the clock to being heard.
	inTransit      = int64(20 * time.Millisecond)
	calibrateEvery = int64(time.Second)
	maxProblems    = 16
	// compileWorker is in the command of the process that forks torch.compile's workers.
	compileWorker = "torch/_inductor/compile_worker"
)

// Source probes one job.
type Source struct {
	job                     *source.Job
	kernel                  kernel
	stepSymbol              stepSymbol
	libraries               map[tree.FileID]*library
	processes               map[int32]*process
	seen                    [nccl + 1]bool
	sawStepLibrary, sawStep bool

	windowRows   []trace.Window
	windowNumber uint32
	calibrated   int64
	// ended is what is left of the programs that no longer run.
	ended status
	// changing counts the goroutines that put probes on or take them off.
	changing sync.WaitGroup

	mu       sync.Mutex
	problems []trace.Unmeasured
}

func newSource(job *source.Job, k kernel, step stepSymbol) *Source {
	return &Source{job: job, kernel: k, stepSymbol: step, libraries: map[tree.FileID]*library{}, processes: map[int32]*process{}}
}

// Change takes the next thing that happened in the job's process tree.
func (s *Source) Change(c tree.Change) {
	p := s.processes[c.PID]
	switch {
	case c.Kind == tree.Mapped:
		s.mapped(c)
	case c.Kind == tree.Forked:
		if p != nil { // Its pid has been reused.
			s.forgetIfEnded(p, c.Time)
		}
		if parent := s.processes[c.Parent]; parent != nil && parent.program != nil {
			s.process(c.PID).program = parent.program.fork(c.Time, s.job.Trainers[c.Parent])
		}
	case p == nil:
	case c.Kind == tree.Executed:
		s.endProgram(p, c.Time)
		p.emit(event.Event{Kind: event.Exec, Time: c.Time})
	case c.Kind == tree.Exited:
		s.endProgram(p, c.Time)
		p.exited = c.Time
	}
}

func (s *Source) mapped(c tree.Change) {
	family := familyOf(c.Path)
	if family == none && !s.stepSymbol.isIn(c.Path) {
		return
	}
	lib, err := s.open(c.PID, c.Mapping)
	if err != nil {
		slog.Debug("library not opened", "pid", c.PID, "path", c.Path, "why", err)
		s.problemIfAlive(c.PID, unprobed(family, c.Path, layout.Cause(err)))
		return
	}
	s.seen[family], s.sawStepLibrary = true, s.sawStepLibrary || lib.hasStep
	p := s.process(c.PID)
	p.program = cmp.Or(p.program, &program{})
	if family == torch && strings.Contains(strings.Join(tree.Command(c.PID), " "), compileWorker) {
		slog.Debug("not probed", "pid", c.PID, "why", "it is one of torch.compile's workers")
		p.program.compiles = true
	}
	p.program.add(lib, c)
}

func (s *Source) process(pid int32) *process {
	if s.processes[pid] == nil {
		s.processes[pid] = &process{pid: pid, events: &s.job.Events, communicators: map[uint64]communicator{}}
	}
	return s.processes[pid]
}

// Poll does what cannot wait: attaching to new libraries, emptying the ring,
// and taking probes off a function that has turned hot.
func (s *Source) Poll(now int64) {
	s.kernel.Records(s.record)
	for _, p := range s.processes {
		if p.program != nil {
			s.attach(p, now)
			s.enforce(p, now)
		}
	}
}

// Collect gives the windows that have been settled.
func (s *Source) Collect(int64, trace.Rows) (rows trace.Rows) {
	rows.Windows, s.windowRows = s.windowRows, nil
	return rows
}

// Emit holds back the events that a window may still precede.
func (s *Source) Emit(now int64) {
	s.Poll(now)
	s.kernel.Sweep()
	through := min(s.readCalls(), now-inTransit)
	sampling := lo.CountBy(lo.Values(s.processes), func(p *process) bool { return p.program.samples() })
	s.job.Events.Hold(through)
	for _, p := range s.processes {
		if p.program.samples() {
			s.planWindow(p, now, sampling)
		}
		s.settleWindows(p, now, through)
		if len(p.windows) > 0 {
			s.job.Events.Hold(p.windows[0].planned)
		} else {
			s.forgetIfEnded(p, through)
		}
	}
	// Estimates for sampled calls lean on the cost, which drifts with the node's load.
	if sampling > 0 && now-s.calibrated > calibrateEvery {
		s.kernel.Calibrate()
		s.calibrated = now
	}
}

// Close ends every process, which starts detaching, and that can take many seconds.
func (s *Source) Close(now int64) {
	for _, p := range s.processes {
		if p.exited == 0 {
			s.Change(tree.Change{Kind: tree.Exited, PID: p.pid, Time: now})
		}
	}
	s.readCalls()
	s.readCalls()
	for _, p := range s.processes {
		s.settleWindows(p, forever, forever)
		s.forgetIfEnded(p, forever)
	}
	s.job.Cleanup.Go(func() {
		s.changing.Wait()
		for _, lib := range s.libraries {
			_ = lib.file.Close()
		}
	})
}

// problem may be called from any goroutine.
func (s *Source) problem(problems ...trace.Unmeasured) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, problem := range problems {
		if len(s.problems) < maxProblems && !slices.Contains(s.problems, problem) {
			s.problems = append(s.problems, problem)
			slog.Debug("not probed", "what", problem.What, "why", problem.Why)
		}
	}
}

// problemIfAlive is for what also goes wrong with any process that has ended.
func (s *Source) problemIfAlive(pid int32, problem trace.Unmeasured) {
	if tree.Alive(pid) {
		s.problem(problem)
	}
}

// status adds up what programs lost and cost.
type status struct {
	RecordsLost, CallsLost int64
	// Cost is that of the process that paid the most.
	Cost         budget.Statement
	DeviceMemory []trace.DeviceMemory
}

// Describe reports on the job so far.
func (s *Source) Describe(m *trace.Manifest) {
	total := s.ended
	total.DeviceMemory = slices.Clone(total.DeviceMemory)
	for _, p := range s.processes {
		if p.program != nil && p.program.probed != nil {
			p.program.report(&total)
		}
	}
	m.Sources["probes"] = lo.Ternary(s.kernel.Multi(), "ebpf (uprobe-multi)", "ebpf (perf-event uprobes)")
	m.Losses["events_lost"] = total.RecordsLost
	m.Losses["calls_lost"] = total.CallsLost
	m.DeviceMemory = append(m.DeviceMemory, total.DeviceMemory...)
	m.Overhead.BudgetPct = new(100 * s.job.Budget)
	s.job.AddCost(&m.Overhead.ProbePct, total.Cost.Mean)
	s.job.AddCost(&m.Overhead.PeakProbePct, total.Cost.Peak)
	s.job.AddCost(&m.Overhead.UnsampledPct, total.Cost.Unsampled)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, problem := range s.problems {
		if problem.ID == source.Steps && s.job.HookAnswered {
			// The hook has given the steps.
			problem.ID, problem.What, problem.Remedy = "collective_waits", "waits on collectives, and checkpoints", stockRemedy
		}
		m.AddUnmeasured(problem)
	}
	switch step := s.stepSymbol; {
	case step.function == "" || s.sawStep || m.HasUnmeasured(stepSymbolID):
	case s.sawStepLibrary:
		m.AddUnmeasured(step.missed("no call to " + step.function + " was seen"))
	default:
		m.AddUnmeasured(step.missed("no process of the job mapped " + step.library))
	}
	if !s.seen[cuda] {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "cuda_calls", What: "CUDA calls",
			Why: "no process of the job loaded libcuda", Remedy: "none needed for a job that runs on the CPU",
		})
	}
}
