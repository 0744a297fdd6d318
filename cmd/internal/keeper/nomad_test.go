//go:build linux && cgo

package keeper

import (
	"path"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

func siblingsWith(name, value string) (request protocol.Request, err error) {
	env := map[string]string{"NOMAD_ALLOC_ID": "a1", "NOMAD_TASK_NAME": "profiler", "NOMAD_ALLOC_DIR": "/alloc"}
	env[name] = value
	_, _, err = AwaitSiblings(&request, func(name string) string { return env[name] })
	return request, err
}

func TestOnlyTheAllocationsOwnCgroupsMatch(t *testing.T) {
	request, err := siblingsWith("NOMAD_ALLOC_ID", "a1")
	if err != nil {
		t.Fatal(err)
	}
	for cgroup, want := range map[string]bool{
		"freezer/nomad/a1.train":                  true,
		"nomad.slice/share.slice/a1.train.scope":  true,
		"renamed.slice/a1.train.scope":            true,
		"freezer/nomad/a12.train":                 false,
		"nomad.slice/share.slice/b2.train.scope":  false,
		"nomad.slice/share.slice/ba1.train.scope": false,
	} {
		got := slices.ContainsFunc(request.Await, func(pattern string) bool {
			matches, _ := path.Match(pattern, "/sys/fs/cgroup/"+cgroup)
			return matches
		})
		if got != want {
			t.Errorf("%s matches: %v", cgroup, got)
		}
	}
}

func TestAnIDThatCouldMatchOtherAllocationsIsRefused(t *testing.T) {
	for _, id := range []string{"", "*", "a?", "[a-z]1", "../a1", `a\1`} {
		if request, err := siblingsWith("NOMAD_ALLOC_ID", id); err == nil {
			t.Errorf("%q gave %v", id, request.Await)
		}
	}
}

func TestIdentityLeavesOutTheSidecarsOwnVariables(t *testing.T) {
	environ := []string{"HOME=/root", "NOMAD_TASK_NAME=profiler", "NOMAD_JOB_NAME=train"}
	if got := AllocationVariables(environ); !slices.Equal(got, []string{"NOMAD_JOB_NAME=train"}) || environ[0] != "HOME=/root" {
		t.Errorf("it gave %q, and left %q", got, environ)
	}
}
