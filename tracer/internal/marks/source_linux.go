package marks

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// marks is the source that gives the job a pipe and, if need be, the Python hook.
type marks struct {
	job    *source.Job
	phases []pyhook.Phase
	// receiver is nil if there is no pipe, because none was wanted or for the reason in failure.
	receiver *receiver
	failure  error
	isClosed bool
}

// NewSource must follow the probes', since the hook stands in where they do not work.
func NewSource(job *source.Job) (source.Source, error) {
	phases, err := pyhook.ParsePhases(job.Phases)
	s := &marks{job: job, phases: phases}
	switch {
	case err != nil:
		return nil, err
	case len(phases) > 0 && job.Probes == "off":
		return nil, errors.New("--phase needs the Python hook; leave out --probes off")
	case !job.Capture.IsOff() && job.Probes == "off":
		return nil, errors.New("--capture needs the Python hook; leave out --probes off")
	case job.Probes == "off" || job.Attached:
		return s, nil
	}
	for _, parent := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		if err = s.install(parent); err == nil {
			s.failure = nil
			s.noteHook()
			return s, nil
		}
		job.RemoveScratch()
		s.failure = cmp.Or(s.failure, fmt.Errorf("cannot write to %s: %w", parent, layout.Cause(err)))
	}
	if job.Probes == "python" || len(phases) > 0 || !job.Capture.IsOff() {
		return nil, fmt.Errorf("the Python hook cannot work: %w; set TMPDIR to a writable directory", s.failure)
	}
	return s, nil
}

func (s *marks) hookSendsMarks() bool { return !s.job.Has(source.Probed) || len(s.phases) > 0 }

// usesHook is also true where the hook is only there for captures. Nobody may ask for one, so it is
// not then pushed on a shell script, whose PYTHONPATH it could disturb.
func (s *marks) usesHook() bool {
	return s.hookSendsMarks() || !s.job.Capture.IsOff() || s.job.Probes == "auto" && pyhook.IsPython(s.job.Command)
}

func (s *marks) pipePath() string { return filepath.Join(s.job.Scratch, pyhook.PipeName) }

func (s *marks) install(parent string) (err error) {
	if parent, err = filepath.Abs(parent); err != nil || strings.Contains(parent, ":") {
		return errors.New("PYTHONPATH cannot hold its path")
	}
	outer, err := os.MkdirTemp(parent, "gpuprof-")
	if err != nil {
		return err
	}
	// Others can list the outer name, and could make it anew for a process that outlives
	// the run. They cannot learn the inner one, which is what that process would import from.
	s.job.Scratch = filepath.Join(outer, strings.ToLower(rand.Text()[:16]))
	if err = os.Mkdir(s.job.Scratch, 0o700); err == nil && s.usesHook() {
		err = pyhook.Install(s.job.Scratch, !s.job.Has(source.Probed), s.phases)
	}
	if err == nil {
		s.receiver, err = newReceiver(s.pipePath(), s.job.Events.Add)
	}
	return err
}

func (s *marks) noteHook() {
	slog.Debug("marks pipe made", "hook", s.usesHook(), "phases", s.phases)
	if !s.job.Has(source.Probed) {
		s.job.Note(source.TorchHooked)
	}
	if s.usesHook() {
		s.job.Note(source.HookInstalled)
	}
	if s.usesHook() && os.Getenv("PYTHONPATH") == "" {
		s.job.Note(source.PythonPathInvented)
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

// Environment takes the job's PYTHONPATH to be this process's.
func (s *marks) Environment() (variables []string) {
	if s.receiver == nil {
		return nil
	}
	variables = []string{source.MarksVariable + "=" + s.pipePath()}
	if own, isSet := os.LookupEnv("PYTHONPATH"); s.usesHook() {
		variables = append(variables, "PYTHONPATH="+pyhook.PythonPath(s.job.Scratch, own, isSet))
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
	s.receiver.read(bpf.Now)
	s.job.CaptureNotices, s.receiver.captures = append(s.job.CaptureNotices, s.receiver.captures...), nil
	if s.receiver.status.Taken > 0 {
		s.job.Note(source.SentMarks)
	}
	// The probes' events need not wait for a job that has never sent a mark.
	if s.hookSendsMarks() || s.job.Has(source.SentMarks) {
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

func (s *marks) Describe(m *trace.Manifest) {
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
	if len(s.phases) > 0 {
		m.Sources["marks"] = "--phase"
	} else if heard.Taken > 0 && (!heard.Hooked || s.job.Has(source.Probed)) {
		m.Sources["marks"] = "the job"
	}
	if heard.CostShare != nil {
		share := 100 * *heard.CostShare
		if m.Overhead.ProbePct != nil {
			share += *m.Overhead.ProbePct
		}
		m.Overhead.ProbePct = &share
	}
	s.explain(m, heard)
}

func (s *marks) explain(m *trace.Manifest, heard status) {
	if heard.Malformed > 0 {
		source.Lack(m, "malformed_marks", "malformed marks", "the first, "+heard.FirstMalformed,
			"send lines of TIME PID MARK, as docs/marks.md says")
	}
	for _, why := range heard.Unhooked {
		source.Lack(m, source.Steps, source.StepsFigure, why, "use a stock PyTorch 2, or mark the loop with --phase")
	}
	for number, phase := range s.phases {
		flag := "--phase " + phase.String()
		if why, refused := heard.Refused[int64(number)]; refused {
			source.Lack(m, "phase", flag, why, "name a plain function or a Class.method")
		} else if !slices.Contains(heard.Called, int64(number)) {
			source.Lack(m, "phase", flag, "no call to that function was seen",
				"check its name and module, where the script is __main__, and that no compiled code calls it")
		}
	}
	keptOut := s.job.Has(source.TorchHooked) && s.job.Has(source.LoadedTorch) && !heard.Hooked
	if keptOut && !source.Lacks(m, source.Steps) {
		source.Lack(m, source.Steps, source.StepsFigure,
			"the job loaded PyTorch without the Python hook, as under python -E or -I, or in a container with its own /tmp",
			"leave PYTHONPATH as gpuprof sets it, or run gpuprof inside the container")
	}
}
