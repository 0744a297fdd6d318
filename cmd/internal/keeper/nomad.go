//go:build linux && cgo

package keeper

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

// AwaitSiblings has a sidecar's request attach to the other tasks of its Nomad allocation. No cgroup holds them all.
// dir is a run directory that lasts as long as the allocation does.
func AwaitSiblings(request *protocol.Request, getenv func(string) string) (runID, dir string, _ error) {
	id, task, dir := getenv("NOMAD_ALLOC_ID"), getenv("NOMAD_TASK_NAME"), getenv("NOMAD_ALLOC_DIR")
	if id == "" || task == "" || dir == "" || strings.ContainsAny(id, `/*?[\`) {
		return "", "", errors.New("this is no Nomad task; run the sidecar from a job file, as docs/nomad.md shows")
	}
	request.Attach, request.Except = true, id+"."+task
	// NOMAD_PARENT_CGROUP is wrong under version 1, and a client may rename the parent.
	request.Await = []string{
		"/sys/fs/cgroup/freezer/*/" + id + ".*",
		"/sys/fs/cgroup/*.slice/*.slice/" + id + ".*.scope",
		"/sys/fs/cgroup/*.slice/" + id + ".*.scope",
	}
	// Of all Docker's containers, the allocation's are known by their environment.
	request.AwaitVariable = "NOMAD_ALLOC_ID=" + id
	request.AwaitAmong = []string{
		"/sys/fs/cgroup/freezer/docker/*",
		"/sys/fs/cgroup/freezer/system.slice/docker-*.scope",
		"/sys/fs/cgroup/docker/*",
		"/sys/fs/cgroup/*.slice/docker-*.scope",
	}
	return "nomad-" + id, filepath.Join(dir, "data", "gpuprof"), nil
}

// AllocationVariables leaves out those that speak of the sidecar's own task.
func AllocationVariables(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(v string) bool {
		return !strings.HasPrefix(v, "NOMAD_") || strings.HasPrefix(v, "NOMAD_TASK_NAME=")
	})
}
