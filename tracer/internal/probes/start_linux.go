package probes

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// NewSource loads the probes. Where they are off or cannot work, it gives a source that only says so.
func NewSource(job *source.Job) (source.Source, error) {
	step, err := ParseStepSymbol(job.StepSymbol)
	wanted := job.Probes == "auto" || job.Probes == "ebpf"
	switch {
	case err != nil:
		return nil, err
	case !wanted && job.StepSymbol != "":
		return nil, fmt.Errorf("--step-symbol needs eBPF; leave out --probes %s", job.Probes)
	case !wanted:
		return absent{job: job, remedy: "leave out --probes " + job.Probes}, nil
	}
	loaded, err := bpf.Load(job.Wake)
	if err == nil {
		job.Note(source.Probed)
		slog.Debug("eBPF loaded", "uprobe_multi", loaded.Multi())
		return newSource(job, realKernel{loaded}, step), nil
	}
	slog.Debug("eBPF not loaded", "why", err)
	why, remedy := explain(err)
	switch {
	case job.StepSymbol != "":
		return nil, fmt.Errorf("--step-symbol cannot work: %s; %s, or use --phase", why, remedy)
	case job.Probes == "ebpf":
		return nil, fmt.Errorf("--probes ebpf cannot work: %s; %s, or use --probes auto", why, remedy)
	}
	return absent{job, why, remedy}, nil
}

func explain(err error) (why, remedy string) {
	if errors.Is(err, os.ErrPermission) {
		return "this user may not use eBPF",
			"ask an administrator for a gpuprof-recorder with CAP_BPF and CAP_PERFMON, or run as root"
	}
	why, _, _ = strings.Cut(err.Error(), "\n")
	return why, "use Linux 5.10 or later on x86-64; `gpuprof doctor` says what this node lacks"
}

// absent stands for the probes. why is empty if they were turned off.
type absent struct {
	job         *source.Job
	why, remedy string
}

func (absent) Environment() []string      { return nil }
func (absent) Change(tree.Change)         {}
func (absent) Collect(int64, *trace.Rows) {}
func (absent) Close(int64)                {}

func (a absent) Describe(m *trace.Manifest) {
	if !a.job.Has(source.TorchHooked) {
		m.Sources["probes"] = "off"
		source.Lack(m, source.Steps, "steps, phases and call latencies", cmp.Or(a.why, "probes were turned off"), a.remedy)
		return
	}
	m.Sources["probes"] = "python hook"
	why := "they need eBPF"
	if a.why != "" {
		why += ", and " + a.why
	}
	what := "call latencies, gpu_wait and comm"
	// The GPU's clock then gives the waits.
	if a.job.Has(source.TimedOnDevice) {
		what = "call latencies"
	}
	source.Lack(m, "calls", what, why, a.remedy)
}
