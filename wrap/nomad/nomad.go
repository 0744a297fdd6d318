// Package nomad finds the other tasks of a Nomad allocation, for a sidecar to record.
//
// It is gpuprof's own plumbing, and not meant for users.
package nomad

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

// Allocation is the one that a task is in.
type Allocation struct {
	// Cgroups has patterns for its tasks' cgroups, and Own names the asking task's. No cgroup holds them all.
	Cgroups []string
	Own     string
	// Containers has patterns for those of all Docker's containers. The allocation's have Variable in their environment.
	Containers []string
	Variable   string
	RunID      string
	// Dir is a run directory that lasts as long as the allocation does.
	Dir string
}

// Siblings reads a task's environment.
func Siblings(getenv func(string) string) (Allocation, error) {
	id, task, dir := getenv("NOMAD_ALLOC_ID"), getenv("NOMAD_TASK_NAME"), getenv("NOMAD_ALLOC_DIR")
	if id == "" || task == "" || dir == "" || strings.ContainsAny(id, `/*?[\`) {
		return Allocation{}, errors.New("this is no Nomad task; run the sidecar from a job file, as docs/nomad.md shows")
	}
	// NOMAD_PARENT_CGROUP is wrong under version 1, and a client may rename the parent.
	return Allocation{
		Cgroups: []string{
			"/sys/fs/cgroup/freezer/*/" + id + ".*",
			"/sys/fs/cgroup/*.slice/*.slice/" + id + ".*.scope",
			"/sys/fs/cgroup/*.slice/" + id + ".*.scope",
		},
		Containers: []string{
			"/sys/fs/cgroup/freezer/docker/*",
			"/sys/fs/cgroup/freezer/system.slice/docker-*.scope",
			"/sys/fs/cgroup/docker/*",
			"/sys/fs/cgroup/*.slice/docker-*.scope",
		},
		Variable: "NOMAD_ALLOC_ID=" + id,
		Own:      id + "." + task,
		RunID:    "nomad-" + id,
		Dir:      filepath.Join(dir, "data", "gpuprof"),
	}, nil
}

// Identity gives the variables that speak of the allocation, and not of the sidecar's own task.
func Identity(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(v string) bool {
		return !strings.HasPrefix(v, "NOMAD_") || strings.HasPrefix(v, "NOMAD_TASK_NAME=")
	})
}
