//go:build cgo

package stacks

import (
	"os"

	"github.com/gpuprof/gpuprof/tracer/internal/stacks"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// Of reads a process of this node and its descendants, which need not be recorded.
// startSampler starts a process that calls tracer.ServeStacks.
func Of(pid int, startSampler wire.Starter) (*Result, error) {
	host, _ := os.Hostname()
	groups, err := stacks.DumpTree(host, int32(pid), startSampler)
	if err != nil {
		return nil, err
	}
	return &Result{Groups: groups, Silent: []string{}}, nil
}
