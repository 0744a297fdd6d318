//go:build linux && cgo

package node

import (
	"errors"
	"strings"
	"syscall"
	"testing"
)

// The causes that a test can bring about are tried on the real binary, in cmd/gpuprof.
func TestEachRefusalOfEBPFHasItsOwnRemedy(t *testing.T) {
	rejected := errors.New("unknown func\nand the verifier's log")
	for _, c := range []struct {
		err         error
		s           surroundings
		why, remedy string
	}{
		{rejected, surroundings{arch: "arm64"}, "this is arm64", "none"},
		{rejected, surroundings{arch: "amd64", capSysAdmin: true, lockedDown: true}, "locked down", "lockdown=integrity"},
		{syscall.EPERM, surroundings{arch: "amd64", noBTF: true}, "no BTF", "CONFIG_DEBUG_INFO_BTF"},
		{rejected, surroundings{arch: "amd64", capSysAdmin: true, noUprobes: true}, "no uprobes", "CONFIG_UPROBE_EVENTS"},
		{syscall.EPERM, surroundings{arch: "amd64", filtered: true}, "lacks CAP_BPF", "--cap-add BPF"},
		{syscall.EPERM, surroundings{arch: "amd64", capsForEBPF: true}, "need CAP_SYS_ADMIN", "--cap-add SYS_ADMIN"},
		{syscall.EACCES, surroundings{arch: "amd64", capSysAdmin: true}, "despite", "SELinux"},
		{rejected, surroundings{arch: "amd64", capSysAdmin: true}, "unknown func", "5.10"},
	} {
		got := explainEBPF(c.err, c.s)
		if *got.Works || !strings.Contains(got.Detail, c.why) || strings.Contains(got.Detail, "\n") || !strings.Contains(*got.Remedy, c.remedy) {
			t.Errorf("%v with %+v: %s; %s", c.err, c.s, got.Detail, *got.Remedy)
		}
	}
}
