package tracer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/marks"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
)

// stepSources are those that the step builder hears from.
type stepSources struct {
	// probes is nil if they are off or, for the reason in noProbes, unavailable. So is marks.
	probes   *probes.Source
	noProbes error
	marks    *marks.Source
	noMarks  error

	phases []pyhook.Phase
	// hooksTorch says that the Python hook stands in for the probes.
	hooksTorch bool
	// scratch holds the pipe and the hook.
	scratch string
}

func (r *Recorder) startStepSources(probing probes.Options) (err error) {
	opts := &r.opts
	if r.phases, err = pyhook.ParsePhases(opts.Phases); err != nil {
		return err
	}
	if probing.StepSymbol, err = probes.ParseStepSymbol(opts.StepSymbol); err != nil {
		return err
	}
	wantsEBPF := opts.Probes == "auto" || opts.Probes == "ebpf"
	switch {
	case opts.StepSymbol != "" && !wantsEBPF:
		return fmt.Errorf("--step-symbol needs eBPF; leave out --probes %s", opts.Probes)
	case len(r.phases) > 0 && opts.Probes == "off":
		return errors.New("--phase needs the Python hook; leave out --probes off")
	case wantsEBPF:
		r.probes, r.noProbes = probes.Start(probing)
	}
	if r.noProbes != nil && (opts.Probes == "ebpf" || opts.StepSymbol != "") {
		why, remedy := explainNoProbes(r.noProbes)
		if opts.StepSymbol != "" {
			return fmt.Errorf("--step-symbol cannot work: %s; %s, or use --phase", why, remedy)
		}
		return fmt.Errorf("--probes ebpf cannot work: %s; %s, or use --probes auto", why, remedy)
	}
	if opts.Probes == "off" || opts.Attach {
		return nil
	}
	r.hooksTorch = r.probes == nil
	for _, parent := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		err := r.startMarks(parent)
		if err == nil {
			r.noMarks = nil
			return nil
		}
		r.noMarks = cmp.Or(r.noMarks, fmt.Errorf("cannot write to %s: %w", parent, layout.Cause(err)))
	}
	if r.hooksTorch = false; opts.Probes == "python" || len(r.phases) > 0 {
		return fmt.Errorf("the Python hook cannot work: %w; set TMPDIR to a writable directory", r.noMarks)
	}
	return nil
}

func (r *Recorder) startMarks(parent string) (err error) {
	if parent, err = filepath.Abs(parent); err != nil || strings.Contains(parent, ":") {
		return errors.New("PYTHONPATH cannot hold its path")
	}
	outer, err := os.MkdirTemp(parent, "gpuprof-")
	if err != nil {
		return err
	}
	// Others can list the outer name, and could make it anew for a process that outlives
	// the run. They cannot learn the inner one, which is what that process would import from.
	r.scratch = filepath.Join(outer, randomName(16))
	if err = os.Mkdir(r.scratch, 0o700); err == nil && r.usesHook() {
		err = pyhook.Install(r.scratch, r.hooksTorch, r.phases)
	}
	if err == nil {
		r.marks, err = marks.Start(marks.Options{Path: filepath.Join(r.scratch, pyhook.PipeName), Rank: rankOf, Emit: r.builder.Add})
	}
	if err != nil {
		r.removeScratch()
	}
	return err
}

func (s *stepSources) usesHook() bool { return s.hooksTorch || len(s.phases) > 0 }

func (s *stepSources) removeScratch() {
	if s.scratch != "" {
		_ = os.RemoveAll(filepath.Dir(s.scratch))
	}
	s.scratch = ""
}

// Environment gives the variables to set for the job, as NAME=VALUE. It takes
// the job's to be like this process's otherwise.
func (r *Recorder) Environment() (variables []string) {
	if r.marks == nil {
		return nil
	}
	variables = []string{marks.Variable + "=" + r.marks.Path}
	if own, isSet := os.LookupEnv("PYTHONPATH"); r.usesHook() {
		variables = append(variables, "PYTHONPATH="+pyhook.PythonPath(r.scratch, own, isSet))
	}
	return variables
}

// emit takes the probes' events and the ticks, which set the pace for the marks.
func (r *Recorder) emit(e event.Event) {
	if r.marks != nil {
		r.marks.Precede(e)
	} else {
		r.builder.Add(e)
	}
}

func explainNoProbes(err error) (why, remedy string) {
	if errors.Is(err, os.ErrPermission) {
		return "this user may not use eBPF", "ask an administrator for a gpuprof-recorder with CAP_BPF and CAP_PERFMON, or run as root"
	}
	why, _, _ = strings.Cut(err.Error(), "\n")
	return why, "use Linux 5.10 or later on x86-64; `gpuprof doctor` says what this node lacks"
}
