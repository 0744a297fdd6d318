package main

import (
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

func helpersOf(j *job) (found helpers) {
	parent := j.pid()
	for _, command := range []string{protocol.RecorderCommand, protocol.SamplerCommand} {
		child, err := childRunning(parent, command)
		check(j.explain(err))
		found, parent = append(found, child), child.PID
	}
	return found
}

func childRunning(parent int, command string) (procfs.Proc, error) {
	for _, p := range must(procfs.AllProcs()) {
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
func (h helpers) mapEntries() (sum float64) {
	for _, n := range must(bpfmaps.Entries(h[0].PID)) {
		sum += float64(n)
	}
	return sum
}

func (h helpers) usage() (sum usage) {
	for _, p := range h {
		status := must(p.NewStatus())
		sum.cpuSeconds += must(p.Stat()).CPUTime()
		sum.rss += float64(status.VmRSS)
		sum.peakRSS += float64(status.VmHWM)
		sum.descriptors += float64(must(p.FileDescriptorsLen()))
	}
	return sum
}
