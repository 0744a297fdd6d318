//go:build linux && cgo

package main

import (
	"os"
	"strings"

	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/tracer/node"
)

// tryPrivilegedCopy corrects what doctor found with its own privilege, since a run would use the copy's.
func tryPrivilegedCopy(found *node.Report) {
	path, err := recorder.FindCopy(os.Getenv(recorderVariable))
	if path == "" && err == nil {
		return
	}
	if err == nil {
		err = recorder.TryCopy(path)
	}
	for i := range found.Capabilities {
		switch c := &found.Capabilities[i]; {
		case err == nil && (c.ID == "steps" || c.ID == "calls"):
			c.Works, c.Detail, c.Remedy = new(true), "eBPF, through "+path, nil
		case err != nil && c.ID == "calls" && c.Remedy != nil:
			c.Detail, _, _ = strings.Cut(err.Error(), "; ")
			c.Remedy = new("have an administrator renew the privileged copy, as docs/privilege.md says")
		}
	}
}
