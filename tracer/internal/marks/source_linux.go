package marks

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// marks is the source that reads the job's pipe, and its hooks' rings.
type marks struct {
	source.Base
	job *source.Job
	// receiver is nil if there is no pipe, because none was wanted or for the reason in failure.
	receiver *receiver
	failure  error
	// pipe is what the job's PipesMade was when that was last opened.
	pipe int
}

// NewSource never fails.
func NewSource(job *source.Job) (source.Source, error) {
	s := &marks{job: job, failure: job.NoScratch, pipe: job.PipesMade}
	if job.Scratch != "" {
		s.receiver, s.failure = newReceiver(job.PipePath(), job)
	}
	return s, nil
}

func (s *marks) Change(c tree.Change) {
	if s.receiver != nil {
		s.receiver.change(c)
	}
}

func (s *marks) Emit(now int64) {
	job, r := s.job, s.receiver
	if r == nil {
		return
	}
	if s.pipe != job.PipesMade && r.replacePipe(job.PipePath()) == nil {
		s.pipe = job.PipesMade
	}
	r.read(bpf.Now)
	job.HookAnswered, job.SentMarks = r.status.Hooked, r.status.Taken > 0
	// The probes' events need not wait for a job that has never sent a mark.
	if job.Probes != "ebpf" || len(job.Marked) > 0 || job.SentMarks {
		now -= inTransit
		job.Events.Hold(now)
	}
	r.settle(now)
}

func (s *marks) Close(now int64) {
	if s.receiver != nil {
		s.Emit(now)
		s.receiver.close()
	}
}

// describeClock says why a job that uses CUDA is not on the GPU's clock, if it cannot be.
func (s *marks) describeClock(m *trace.Manifest) {
	switch {
	case !s.job.LoadedCUDA:
	case s.job.DeviceTiming == "off":
		m.Sources[trace.DeviceTiming] = trace.DeviceTimingOff
	case s.receiver == nil || !s.receiver.status.Hooked && !s.receiver.status.Dispatched:
		m.Sources[trace.DeviceTiming] = trace.DeviceTimingNoHook
	}
}

func (s *marks) Describe(m *trace.Manifest) {
	s.describeClock(m)
	if s.failure != nil {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "marks", What: "the job's own marks",
			Why: s.failure.Error(), Remedy: "set TMPDIR to a writable directory",
		})
	}
	if s.receiver == nil {
		return
	}
	heard := s.receiver.status
	m.TotalSteps = heard.TotalSteps
	m.Losses["marks_malformed"] = heard.Malformed
	m.Losses["marks_flooding"] = heard.Flooding
	m.Losses["marks_overflows"] = heard.Overflows
	m.Losses["marks_unpaired"] += heard.Unpaired
	m.Losses["marks_overwritten"] = heard.Overwritten
	if heard.Hooked {
		m.Sources["ranges"] = "python hook"
	}
	if heard.Dispatched {
		m.Sources["marks"] = trace.JAXMarks
	} else if len(s.job.Marked) > 0 {
		m.Sources["marks"] = s.job.Marked[0].Flag()
	} else if heard.Taken > 0 && !heard.Hooked {
		m.Sources["marks"] = "the job"
	}
	if heard.CostShare > 0 {
		s.addCost(&m.Overhead, heard)
	}
	s.explain(m, heard)
}

// addCost adds the hook's to the probes'. Its marks come evenly, so no ten seconds are much worse than the rest.
func (s *marks) addCost(o *trace.Overhead, heard status) {
	share := 100 * heard.CostShare * s.job.Crowding()
	source.AddCost(&o.ProbePct, share)
	if s.job.EBPF != nil {
		ofTenSeconds := 100 * s.job.Crowding() * float64(s.receiver.maxCostNS) / float64(10*time.Second)
		source.AddCost(&o.PeakProbePct, min(share, ofTenSeconds))
		source.AddCost(&o.UnsampledPct, share)
	}
}

func (s *marks) explain(m *trace.Manifest, heard status) {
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
	if len(heard.Failures) > 0 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "hook_failed", What: "some of the Python hook's marks or values",
			Why:    "the hook failed with " + heard.Failures[0] + ", which the job did not see",
			Remedy: "report it as a bug, with the versions of the job's libraries",
		})
	}
	for _, why := range heard.Unhooked {
		if s.job.HookStandsIn() {
			m.AddUnmeasured(source.NoSteps(why, "use a stock PyTorch 2, or mark the loop with --phase"))
		}
	}
	for number, phase := range s.job.Marked {
		id, isCalled := strings.TrimPrefix(phase.Flag(), "--"), slices.Contains(heard.Called, int64(number))
		switch why, refused := heard.Refused[int64(number)]; {
		case refused:
			m.AddUnmeasured(trace.Unmeasured{
				ID: id, What: phase.String(), Why: why, Remedy: "name a plain function or a Class.method",
			})
		case !isCalled && !slices.Contains(heard.InWorkers, int64(number)):
			m.AddUnmeasured(trace.Unmeasured{
				ID: id, What: phase.String(), Why: "no call to that function was seen",
				Remedy: "check its name and module, where the script is __main__, and that no compiled code calls it",
			})
		case !isCalled:
			m.AddUnmeasured(trace.Unmeasured{
				ID: id, What: phase.String(),
				Why:    "only a loader's workers call that function, and phases are the training thread's",
				Remedy: fmt.Sprintf("time it with --range %s:%s", phase.Module, phase.Function),
			})
		}
	}
	keptOut := s.job.HookStandsIn() && s.job.LoadedTorch && !heard.Hooked
	if keptOut && len(heard.Unhooked) == 0 {
		m.AddUnmeasured(source.NoSteps(
			"the job loaded PyTorch without the Python hook, as in a container with its own /tmp or as another user",
			"run gpuprof inside the container, or as that user"))
	}
}
