package probes

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// NewSource gives a source that only says so, where the probes are off or cannot work.
func NewSource(job *source.Job) (source.Source, error) {
	step, err := parseStepSymbol(job.StepSymbol)
	switch missing := job.NoEBPF; {
	case job.EBPF != nil:
		return newSource(job, realKernel{job.EBPF}, step), job.Refuse(err)
	case err != nil || job.StepSymbol == "":
	case missing.Why == "":
		err = errors.New("--step-symbol needs eBPF; " + missing.Remedy)
	default:
		err = fmt.Errorf("--step-symbol cannot work: %s; %s, or use --phase", missing.Why, missing.Remedy)
	}
	return absent{job: job}, job.Refuse(err)
}

// absent stands for the probes.
type absent struct {
	source.Base
	job *source.Job
}

func (a absent) Describe(m *trace.Manifest) {
	note := a.job.NoEBPF
	if !a.job.HookStandsIn() {
		m.Sources["probes"] = "off"
		note.ID, note.What = source.Steps, "steps, phases and call latencies"
		note.Why = cmp.Or(note.Why, "probes were turned off")
		m.AddUnmeasured(note)
		return
	}
	m.Sources["probes"] = "python hook"
	note.ID, note.What = "calls", "call latencies, gpu_wait and comm"
	note.Why = strings.TrimSuffix("they need eBPF, and "+note.Why, ", and ")
	if a.job.TimedOnDevice && a.job.Context["torch.waits_are_timed"] != "false" {
		note.What = "call latencies"
	}
	m.AddUnmeasured(note)
}

// kernel is what this package needs of eBPF. bpf.Probes documents the methods, and tests have a stand-in.
type kernel interface {
	Follow(pid int) (probedProcess, error)
	Records(visit func(bpf.Record))
	Calls(visit func(bpf.Calls)) (through int64, err error)
	CanTimeCalls(pid int) bool
	Multi() bool
	Calibrate()
	Sweep()
}

// probedProcess is as bpf.Process.
type probedProcess interface {
	Place(base uint64, sites []bpf.Site) error
	Links(path string) bpf.SetLinks
	Spent(function uint8) int64
	Lost() (records, calls int64)
	AnchorAt(address uint64)
	Alarm(ns int64)
	Sample(functions uint64)
	Window(number uint32, start, end int64)
	InFlight() int64
	Release()
}

type realKernel struct{ *bpf.Probes }

func (k realKernel) Follow(pid int) (probedProcess, error) { return k.Probes.Follow(pid) }
