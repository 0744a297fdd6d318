package marks

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// NewSource never fails.
func NewSource(job *source.Job) (source.Source, error) {
	s := &receiver{
		job: job, failure: job.NoScratch, clock: bpf.Now, status: status{OfFunctions: map[functionNotice]string{}},
		processes: map[int32]*process{}, identities: map[identity]*process{}, valueNames: map[string]bool{},
	}
	if job.Scratch != "" {
		s.failure = s.addPipe()
	}
	return s, nil
}

func (s *receiver) Change(c tree.Change) {
	switch p := s.processes[c.PID]; {
	case len(s.pipes) == 0:
	case c.Kind == tree.Forked:
		s.settle(p, math.MaxInt64) // Its pid has been reused.
		s.processes[c.PID] = &process{pid: c.PID, emit: s.job.Events.Add}
		s.inherit(s.processes[c.PID], c.Parent, c.Time)
	case p != nil && (c.Kind == tree.Executed || c.Kind == tree.Exited):
		delete(s.job.Hooks, c.PID)
		kind := lo.Ternary(c.Kind == tree.Exited, event.Exit, event.Exec)
		p.changes = append(p.changes, event.Event{Kind: kind, PID: c.PID, Time: c.Time})
	}
}

func (s *receiver) Emit(now int64) {
	if len(s.pipes) == 0 {
		return
	}
	if s.pipesMade != s.job.PipesMade {
		_ = s.addPipe() // The next tick tries again.
	}
	s.read()
	// The probes' events need not wait for a job that has never sent a mark.
	if s.job.Probes != "ebpf" || len(s.job.Marked) > 0 || s.job.SentMarks {
		now -= inTransit
		s.job.Events.Hold(now)
	}
	for _, p := range s.processes {
		s.settle(p, now)
	}
}

func (s *receiver) Close(now int64) {
	s.Emit(now)
	for _, l := range s.strangers {
		s.rejectStranger(l)
	}
	for _, p := range s.processes {
		s.settle(p, math.MaxInt64)
		s.closeRing(p)
	}
	for _, pipe := range s.pipes {
		pipe.close()
	}
}

func (s *receiver) Describe(m *trace.Manifest) {
	heard, isHooked := s.status, s.job.HookAnswered
	if s.job.LoadedCUDA && s.job.DeviceTiming == "off" {
		m.Sources[trace.DeviceTiming] = trace.DeviceTimingOff
	} else if s.job.LoadedCUDA && !isHooked && !heard.Dispatched {
		m.Sources[trace.DeviceTiming] = trace.DeviceTimingNoHook
	}
	if s.failure != nil {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "marks", What: "the job's own marks",
			Why: s.failure.Error(), Remedy: "set TMPDIR to a writable directory",
		})
	}
	if len(s.pipes) == 0 {
		return
	}
	m.TotalSteps = heard.TotalSteps
	m.Losses["marks_malformed"] = heard.Malformed
	m.Losses["marks_flooding"] = heard.Flooding
	m.Losses["marks_overflows"] = heard.Overflows
	m.Losses["marks_unpaired"] += heard.Unpaired
	m.Losses["marks_overwritten"] = heard.Overwritten
	if isHooked {
		m.Sources["ranges"] = "python hook"
	}
	if heard.Dispatched {
		m.Sources["marks"] = trace.JAXMarks
	} else if len(s.job.Marked) > 0 {
		m.Sources["marks"] = s.job.Marked[0].Flag()
	} else if heard.Taken > 0 && !isHooked {
		m.Sources["marks"] = "the job"
	}
	if share := heard.CostShare; share > 0 {
		s.job.AddCost(&m.Overhead.ProbePct, share)
		// The hook's marks come evenly, so no ten seconds are much worse than the rest.
		if s.job.EBPF != nil {
			s.job.AddCost(&m.Overhead.PeakProbePct, min(share, float64(s.maxCostNS)/float64(10*time.Second)))
			s.job.AddCost(&m.Overhead.UnsampledPct, share)
		}
	}
	s.explain(m, heard)
}

func (s *receiver) explain(m *trace.Manifest, heard status) {
	if heard.Malformed > 0 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "malformed_marks", What: "malformed marks",
			Why: "the first, " + heard.FirstMalformed, Remedy: "send lines of TIME PID MARK, as docs/marks.md says",
		})
	}
	if heard.RangesSkipped > 0 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "ranges_over_budget", What: "named ranges in some steps",
			Why:    fmt.Sprintf("%d of them would have cost more than the budget", heard.RangesSkipped),
			Remedy: "raise --budget, or mark fewer ranges",
		})
	}
	if heard.FirstFailure != "" {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "hook_failed", What: "some of the Python hook's marks or values",
			Why:    "the hook failed with " + heard.FirstFailure + ", which the job did not see",
			Remedy: "report it as a bug, with the versions of the job's libraries",
		})
	}
	for _, why := range heard.Unhooked {
		if s.job.HookStandsIn() {
			m.AddUnmeasured(source.NoSteps(why, "use a stock PyTorch 2, or mark the loop with --phase"))
		}
	}
	for number, phase := range s.job.Marked {
		note := trace.Unmeasured{ID: strings.TrimPrefix(phase.Flag(), "--"), What: phase.String()}
		switch why, refused := heard.OfFunctions[functionNotice{"refused", number}]; {
		case refused:
			note.Why, note.Remedy = why, "name a plain function or a Class.method"
		case lo.HasKey(heard.OfFunctions, functionNotice{"called", number}):
			continue
		case lo.HasKey(heard.OfFunctions, functionNotice{"worker", number}):
			note.Why = "only a loader's workers call that function, and phases are the training thread's"
			note.Remedy = fmt.Sprintf("time it with --range %s:%s", phase.Module, phase.Function)
		default:
			note.Why = "no call to that function was seen"
			note.Remedy = "check its name and module, where the script is __main__, and that no compiled code calls it"
		}
		m.AddUnmeasured(note)
	}
	keptOut := s.job.HookStandsIn() && s.job.LoadedTorch && !s.job.HookAnswered
	if keptOut && len(heard.Unhooked) == 0 {
		m.AddUnmeasured(source.NoSteps(
			"the job loaded PyTorch without the Python hook, as in a container with its own /tmp or as another user",
			"run gpuprof inside the container, or as that user"))
	}
}
