//go:build linux && cgo

package node

import (
	"cmp"
	"errors"
	"math"
	"os"
	"runtime"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
)

// hostUserNamespace is the fixed inode number of the initial user namespace.
const hostUserNamespace = 0xEFFFFFFD

func tryEBPF() (result Capability, timesCalls bool) {
	probes, err := bpf.Load(nil)
	if err != nil {
		return explainEBPF(err, readSurroundings()), false
	}
	defer probes.Close()
	mechanism := lo.Ternary(probes.Multi(), "uprobe-multi", "perf-event uprobes")
	return works("eBPF, by " + mechanism), probes.CanTimeCalls(os.Getpid())
}

func (t *trial) steps() Capability {
	if t.ebpf.Remedy == nil {
		return t.ebpf
	}
	var failure error
	for _, place := range pyhook.Places(os.TempDir()) {
		err := tryHookIn(place)
		if err == nil {
			return works("the Python hook")
		}
		failure = cmp.Or(failure, layout.Cause(err))
	}
	return fails("neither eBPF nor the Python hook works: "+failure.Error(), "set TMPDIR to a writable directory")
}

func tryHookIn(place string) error {
	dir, err := os.MkdirTemp(place, "gpuprof-trial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	return pyhook.Install(dir, "", pyhook.Marking{Torch: true, Archives: true})
}

func (t *trial) calls() Capability {
	if t.ebpf.Remedy == nil && !t.timesCalls {
		return fails("the seccomp filter would kill a process at a return probe",
			"install the kernel's latest update, or start the container with --security-opt seccomp=unconfined")
	}
	return t.ebpf
}

// surroundings tell apart the causes of a refusal. They never decide whether eBPF works.
type surroundings struct {
	arch                     string
	noBTF, noUprobes         bool
	lockedDown, filtered     bool
	userNamespace            bool
	capSysAdmin, capsForEBPF bool
}

func readSurroundings() surroundings {
	missing := func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, os.ErrNotExist)
	}
	lockdown, _ := os.ReadFile("/sys/kernel/security/lockdown")
	var namespace unix.Stat_t
	s := surroundings{
		arch: runtime.GOARCH, noBTF: missing("/sys/kernel/btf/vmlinux"),
		noUprobes:     missing("/sys/bus/event_source/devices/uprobe") && !missing("/sys/bus/event_source/devices"),
		lockedDown:    strings.Contains(string(lockdown), "[confidentiality]"),
		userNamespace: unix.Stat("/proc/self/ns/user", &namespace) == nil && namespace.Ino != hostUserNamespace,
		capSysAdmin:   capable(unix.CAP_SYS_ADMIN), capsForEBPF: capable(unix.CAP_BPF) && capable(unix.CAP_PERFMON),
	}
	// The kernel calls a command that does not exist invalid. A filter answers before it can.
	_, _, errno := unix.Syscall(unix.SYS_BPF, math.MaxInt32, 0, 0)
	s.filtered = underSeccomp() && errno != unix.EINVAL
	return s
}

func capable(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

func underSeccomp() bool {
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return mode == unix.SECCOMP_MODE_FILTER
}

// explainEBPF names first what no privilege would cure.
func explainEBPF(err error, s surroundings) Capability {
	switch denied := errors.Is(err, os.ErrPermission); {
	case s.arch != "amd64":
		return fails("uprobes are known to be safe only on x86-64, and this is "+s.arch,
			"none on this node; GPU and host figures do not need them")
	case s.lockedDown:
		return fails("the kernel is locked down for confidentiality", "boot with lockdown=integrity")
	case s.noBTF:
		return fails("the kernel has no BTF at /sys/kernel/btf/vmlinux",
			"boot a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys")
	case s.noUprobes:
		return fails("the kernel has no uprobes", "boot a kernel built with CONFIG_UPROBE_EVENTS=y")
	case s.userNamespace:
		return fails("privilege in a user namespace does not extend to eBPF", "run as the host's root, not in a rootless container")
	case !s.capSysAdmin && !s.capsForEBPF:
		return fails("this user lacks CAP_BPF and CAP_PERFMON",
			"ask for a gpuprof-recorder (docs/privilege.md), use `sudo -E gpuprof run --user $USER`, or start the container with --cap-add BPF --cap-add PERFMON (before about Linux 6.10, --cap-add SYS_ADMIN)")
	case s.filtered:
		return fails("a seccomp filter refuses the bpf system call",
			"allow bpf and perf_event_open in the filter, or start the container with --security-opt seccomp=unconfined")
	case denied && !s.capSysAdmin:
		return fails("this kernel's uprobes need CAP_SYS_ADMIN",
			"use `sudo -E gpuprof run`, or start the container with --cap-add SYS_ADMIN")
	case denied:
		return fails("eBPF is refused despite CAP_SYS_ADMIN",
			"look for an SELinux or AppArmor denial in the audit log, and allow bpf and perf_event")
	}
	why, _, _ := strings.Cut(err.Error(), "\n")
	return fails(why, "use Linux 5.10 or later, with BTF and uprobes")
}
