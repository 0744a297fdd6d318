package source

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/preload"
)

// Setup is the means of watching a job. Each depends on the others, and several sources on each.
type Setup struct {
	// EBPF is nil if the probes are off or cannot work. NoEBPF then has the remedy, and any cause.
	EBPF   *bpf.Probes
	NoEBPF trace.Unmeasured

	// Marked are the functions that the hook is to mark, and Captures says when it is to profile.
	Marked   []pyhook.Phase
	Captures pyhook.CaptureSetting
	// HookInstalled says that the job is given the hook, if only for those.
	HookInstalled bool

	// Scratch holds the pipe, the hook and its traces. It is empty if none was wanted, or because of NoScratch.
	Scratch   string
	NoScratch error
	// These count the times that a cleaner has made Scratch need repair, and that its pipe has been made.
	ScratchRepairs, PipesMade int
	// wasDamaged says that Scratch lacked a file at the last tick.
	wasDamaged bool
}

// SetUp fills in Setup. Its error is that of a setting that cannot work.
func (j *Job) SetUp() error {
	if err := j.parseHookOptions(); err != nil {
		return err
	}
	if err := j.loadEBPF(); err != nil {
		return err
	}
	return j.installHook()
}

func (j *Job) parseHookOptions() error {
	capture, badCapture := pyhook.ParseCapture(j.Capture)
	phases, badPhase := pyhook.ParsePhases(j.Phases, nil)
	if badPhase != nil {
		j.Phases = nil
	}
	marked, badRange := pyhook.ParsePhases(j.Phases, j.Ranges)
	if badRange != nil {
		marked = phases
	}
	const needsHook = "%s needs the Python hook; leave out --probes off"
	switch err := cmp.Or(j.Refuse(badCapture), j.Refuse(badPhase), j.Refuse(badRange)); {
	case err != nil:
		return err
	case j.Probes == "off" && len(marked) > 0:
		return j.Refuse(fmt.Errorf(needsHook, marked[0].Flag()))
	case j.Probes == "off" && !capture.IsOff():
		return j.Refuse(fmt.Errorf(needsHook, "--capture"))
	}
	j.Marked, j.Captures = marked, capture
	return nil
}

func (j *Job) loadEBPF() (err error) {
	if j.Probes != "auto" && j.Probes != "ebpf" {
		j.NoEBPF.Remedy = "leave out --probes " + j.Probes
		return nil
	}
	if j.EBPF, err = bpf.Load(j.Wake); err == nil {
		slog.Debug("eBPF loaded", "uprobe_multi", j.EBPF.Multi())
		return nil
	}
	slog.Debug("eBPF not loaded", "why", err)
	why, _, _ := strings.Cut(err.Error(), "\n")
	remedy := "use Linux 5.10 or later on x86-64; `gpuprof doctor` says what this node lacks"
	if errors.Is(err, os.ErrPermission) {
		why = "this user may not use eBPF"
		remedy = "ask an administrator for a gpuprof-recorder with CAP_BPF and CAP_PERFMON, or run as root"
	}
	j.NoEBPF.Why, j.NoEBPF.Remedy = why, remedy
	if j.Probes == "auto" {
		return nil
	}
	j.Probes = "auto"
	return j.Refuse(fmt.Errorf("--probes ebpf cannot work: %s; %s, or use --probes auto", why, remedy))
}

func (j *Job) installHook() error {
	switch {
	case j.HookDir != "" && j.Probes == "auto":
		// A scheduler's job may or may not take it.
		if err := j.makeScratch(j.HookDir); err != nil {
			slog.Debug("no hook to offer", "error", err)
		}
	case j.Probes != "off" && !j.Attach:
		j.NoScratch = j.makeScratch(os.TempDir())
	}
	j.HookInstalled = j.Scratch != "" && j.usesHook()
	if j.NoScratch == nil || j.Probes != "python" && len(j.Marked) == 0 && j.Captures.IsOff() {
		return nil
	}
	j.Marked, j.Captures = nil, pyhook.CaptureSetting{}
	return j.Refuse(fmt.Errorf("the Python hook cannot work: %w; set TMPDIR to a writable directory", j.NoScratch))
}

// usesHook is false only under --probes ebpf, with no flag that needs the hook.
func (j *Job) usesHook() bool { return j.Probes != "ebpf" || len(j.Marked) > 0 || !j.Captures.IsOff() }

// HasHook is false for a scheduler's job until it is seen to have taken the hook that it was offered.
func (j *Job) HasHook() bool { return j.HookInstalled && (!j.Awaited || j.HookAnswered) }

// HookStandsIn says that steps come from the hook alone, for want of eBPF.
func (j *Job) HookStandsIn() bool { return j.HasHook() && j.EBPF == nil }

// Variables are those to set for the job, as NAME=VALUE.
func (j *Job) Variables() (variables []string) {
	if j.Scratch != "" {
		variables = append(variables, marksVariable+"="+j.PipePath())
	}
	if j.HookInstalled {
		variables = append(variables, preload.Variable+"="+pyhook.LibraryPath(j.Scratch))
	}
	return variables
}
