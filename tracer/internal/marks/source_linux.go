package marks

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/preload"
	"k8s.io/utils/ptr"
)

// marks is the source that gives the job a pipe and, if need be, the Python hook.
type marks struct {
	job    *source.Job
	phases []pyhook.Phase
	// receiver is nil if there is no pipe, because none was wanted or for the reason in failure.
	receiver *receiver
	failure  error
	isClosed bool
	// wasDamaged says that the job's directory lacked a file at the last tick.
	wasDamaged bool
}

// NewSource must follow the probes', since what the hook marks depends on whether they work.
func NewSource(job *source.Job) (source.Source, error) {
	phases, err := pyhook.ParsePhases(job.Phases, job.Ranges)
	s := &marks{job: job, phases: phases}
	switch {
	case err != nil:
		return nil, err
	case len(phases) > 0 && job.Probes == "off":
		return nil, fmt.Errorf("%s needs the Python hook; leave out --probes off", flagOf(phases[0]))
	case !job.Capture.IsOff() && job.Probes == "off":
		return nil, errors.New("--capture needs the Python hook; leave out --probes off")
	case job.HookDir != "" && job.Probes == "auto":
		s.offer()
		return s, nil
	case job.Probes == "off" || job.Attached:
		return s, nil
	}
	if s.failure = s.install(os.TempDir()); s.failure == nil {
		s.noteHook()
		return s, nil
	}
	if job.Probes == "python" || len(phases) > 0 || !job.Capture.IsOff() {
		return nil, fmt.Errorf("the Python hook cannot work: %w; set TMPDIR to a writable directory", s.failure)
	}
	return s, nil
}

// offer installs the hook for a scheduler's job, which may or may not take it.
func (s *marks) offer() {
	if err := s.install(s.job.HookDir); err != nil {
		slog.Debug("no hook to offer", "error", err)
		return
	}
	s.job.Hooks = s.receiver.hooks
	s.job.Note(source.HookInstalled)
}

func flagOf(phase pyhook.Phase) string { return strings.Fields(phase.String())[0] }

// usesHook is false only under --probes ebpf, with no flag that needs the hook.
func (s *marks) usesHook() bool {
	return s.job.Probes != "ebpf" || len(s.phases) > 0 || !s.job.Capture.IsOff()
}

func (s *marks) marking() pyhook.Marking {
	return pyhook.Marking{
		Torch: s.usesHook() && s.job.Probes != "ebpf", Archives: !s.job.Has(source.Probed), Phases: s.phases,
		TimesDevice: s.job.DeviceTiming != "off",
	}
}

func (s *marks) noteHook() {
	s.job.Hooks = s.receiver.hooks
	slog.Debug("marks pipe made", "hook", s.usesHook(), "phases", s.phases)
	if !s.job.Has(source.Probed) {
		s.job.Note(source.TorchHooked)
	}
	if s.usesHook() {
		s.job.Note(source.HookInstalled)
	}
	for _, phase := range s.phases {
		switch phase.Name {
		case "data":
			s.job.Note(source.DataMarked)
		case "checkpoint":
			s.job.Note(source.CheckpointMarked)
		}
	}
}

func (s *marks) Environment() (variables []string) {
	if s.receiver == nil {
		return nil
	}
	variables = []string{source.MarksVariable + "=" + s.pipePath()}
	if s.usesHook() {
		variables = append(variables, preload.Variable+"="+pyhook.LibraryPath(s.job.Scratch))
	}
	return variables
}

func (s *marks) Change(c tree.Change) {
	if s.receiver != nil {
		s.receiver.change(c)
	}
}

func (s *marks) Collect(now int64, _ *trace.Rows) {
	if s.receiver == nil || s.isClosed {
		return
	}
	s.receiver.budget = s.job.BudgetOfProcess()
	s.repairScratch()
	s.receiver.read(bpf.Now)
	s.job.CaptureNotices, s.receiver.captures = append(s.job.CaptureNotices, s.receiver.captures...), nil
	for _, l := range s.receiver.told {
		if l.notice == "rank" {
			s.job.LearnPlace(l.PID, l.Time, *l.Rank, new(int32(l.number)))
		} else {
			s.job.NoteContext(word(l.Name))
		}
	}
	s.receiver.told = nil
	if s.receiver.status.Hooked {
		s.job.Note(source.CheckpointMarked)
		s.job.Note(source.HookAnswered)
	}
	if s.receiver.status.Hooked && !s.job.Has(source.Probed) {
		s.job.Note(source.TorchHooked)
	}
	if s.receiver.status.Taken > 0 {
		s.job.Note(source.SentMarks)
	}
	// The probes' events need not wait for a job that has never sent a mark.
	if s.marking().Torch || len(s.phases) > 0 || s.job.Has(source.SentMarks) {
		now -= inTransit
		s.job.Events.Hold(now)
	}
	s.receiver.settle(now)
}

func (s *marks) Close(now int64) {
	s.Collect(now, nil)
	if s.receiver != nil {
		s.receiver.close()
	}
	s.isClosed = true
}

// describeClock says why a job that uses CUDA is not on the GPU's clock, if it cannot be.
func (s *marks) describeClock(m *trace.Manifest) {
	switch {
	case !s.job.Has(source.LoadedCUDA):
	case s.job.DeviceTiming == "off":
		m.Sources[trace.DeviceTiming] = trace.DeviceTimingOff
	case s.receiver == nil || !s.receiver.status.Hooked && !s.receiver.status.Dispatched:
		m.Sources[trace.DeviceTiming] = trace.DeviceTimingNoHook
	}
}

func (s *marks) Describe(m *trace.Manifest) {
	s.describeClock(m)
	if s.failure != nil {
		source.Lack(m, "marks", "the job's own marks", s.failure.Error(), "set TMPDIR to a writable directory")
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
	} else if len(s.phases) > 0 {
		m.Sources["marks"] = flagOf(s.phases[0])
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
	o.ProbePct = new(ptr.Deref(o.ProbePct, 0) + share)
	if o.PeakProbePct != nil {
		o.PeakProbePct = new(*o.PeakProbePct + min(share, 100*s.job.Crowding()*float64(s.receiver.dearestNS)/float64(10*time.Second)))
		o.UnsampledPct = new(*o.UnsampledPct + share)
	}
}

func (s *marks) explain(m *trace.Manifest, heard status) {
	if heard.Malformed > 0 {
		source.Lack(m, "malformed_marks", "malformed marks", "the first, "+heard.FirstMalformed,
			"send lines of TIME PID MARK, as docs/marks.md says")
	}
	if heard.RangesSkipped > 0 {
		source.Lack(m, "ranges_over_budget", "named ranges in some steps",
			fmt.Sprintf("%d of them would have cost more than the budget", heard.RangesSkipped),
			"raise --budget, or mark fewer ranges")
	}
	if len(heard.Failures) > 0 {
		source.Lack(m, "hook_failed", "some of the Python hook's marks or values",
			"the hook failed with "+heard.Failures[0]+", which the job did not see",
			"report it as a bug, with the versions of the job's libraries")
	}
	for _, why := range heard.Unhooked {
		if s.job.Has(source.TorchHooked) {
			source.Lack(m, source.Steps, source.StepsFigure, why, "use a stock PyTorch 2, or mark the loop with --phase")
		}
	}
	for number, phase := range s.phases {
		id, isCalled := strings.TrimPrefix(flagOf(phase), "--"), slices.Contains(heard.Called, int64(number))
		switch why, refused := heard.Refused[int64(number)]; {
		case refused:
			source.Lack(m, id, phase.String(), why, "name a plain function or a Class.method")
		case !isCalled && !slices.Contains(heard.InWorkers, int64(number)):
			source.Lack(m, id, phase.String(), "no call to that function was seen",
				"check its name and module, where the script is __main__, and that no compiled code calls it")
		case !isCalled:
			source.Lack(m, id, phase.String(), "only a loader's workers call that function, and phases are the training thread's",
				fmt.Sprintf("time it with --range %s:%s", phase.Module, phase.Function))
		}
	}
	keptOut := s.job.Has(source.TorchHooked) && s.job.Has(source.LoadedTorch) && !heard.Hooked
	if keptOut && !source.Lacks(m, source.Steps) {
		source.Lack(m, source.Steps, source.StepsFigure,
			"the job loaded PyTorch without the Python hook, as in a container with its own /tmp or as another user",
			"run gpuprof inside the container, or as that user")
	}
}
