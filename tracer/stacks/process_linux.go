//go:build cgo

package stacks

import (
	"io"
	"os"

	"github.com/gpuprof/gpuprof/tracer/internal/stacks"
)

// Of reads a process of this node and its descendants, which need not be recorded.
// startHelper is as tracer.Options has it, and may be nil.
func Of(pid int, startHelper func() (io.ReadWriteCloser, error)) (*Result, error) {
	host, _ := os.Hostname()
	groups, err := stacks.DumpTree(host, int32(pid), startHelper)
	if err != nil {
		return nil, err
	}
	return &Result{Groups: groups, Silent: []string{}}, nil
}
