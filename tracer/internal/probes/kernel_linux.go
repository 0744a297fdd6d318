package probes

import "github.com/gpuprof/gpuprof/bpf"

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
	Links(path string) links
	Spent(function uint8) int64
	Lost() (records, calls int64)
	AnchorAt(address uint64)
	Alarm(ns int64)
	Sample(functions uint64)
	Window(number uint32, start, end int64)
	InFlight() int64
	Release()
}

// links is as bpf.Links.
type links interface {
	Set(sites []bpf.Site) (gone <-chan struct{}, err error)
}

type realKernel struct{ *bpf.Probes }

func (k realKernel) Follow(pid int) (probedProcess, error) {
	process, err := k.Probes.Follow(pid)
	if err != nil {
		return nil, err
	}
	return realProcess{process}, nil
}

type realProcess struct{ *bpf.Process }

func (p realProcess) Links(path string) links { return p.Process.Links(path) }
