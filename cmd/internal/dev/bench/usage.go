package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bpfmaps"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

// helpers are a profiled job's recorder and GPU sampler.
type helpers []procfs.Proc

// usage is their sum. Pages that they share count twice.
type usage struct{ cpuSeconds, rss, peakRSS, descriptors float64 }

func helpersOf(j *job) (helpers, error) {
	var found helpers
	parent := j.pid()
	for _, command := range []string{protocol.RecorderCommand, protocol.SamplerCommand} {
		child, err := childRunning(parent, command)
		if err != nil {
			return nil, j.explain(err)
		}
		found, parent = append(found, child), child.PID
	}
	return found, nil
}

func childRunning(parent int, command string) (procfs.Proc, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return procfs.Proc{}, err
	}
	for _, p := range all {
		if stat, err := p.Stat(); err != nil || stat.PPID != parent {
			continue
		}
		if argv, _ := p.CmdLine(); slices.Contains(argv, command) {
			return p, nil
		}
	}
	return procfs.Proc{}, fmt.Errorf("has no %s process", command)
}

// mapEntries counts those in all of the recorder's BPF hash maps.
func (h helpers) mapEntries() (sum float64, err error) {
	entries, err := bpfmaps.Entries(h[0].PID)
	for _, n := range entries {
		sum += float64(n)
	}
	return sum, err
}

func (h helpers) usage() (sum usage, err error) {
	for _, p := range h {
		stat, statErr := p.Stat()
		status, statusErr := p.NewStatus()
		descriptors, descriptorsErr := p.FileDescriptorsLen()
		if err := errors.Join(statErr, statusErr, descriptorsErr); err != nil {
			return sum, err
		}
		sum.cpuSeconds += stat.CPUTime()
		sum.rss += float64(status.VmRSS)
		sum.peakRSS += float64(status.VmHWM)
		sum.descriptors += float64(descriptors)
	}
	return sum, nil
}
