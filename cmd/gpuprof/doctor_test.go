//go:build linux && cgo

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestDoctorAsRootWithNoGPU(t *testing.T) {
	t.Parallel()
	needRoot(t)
	i := doctorJSON(t, nil)
	survey := i.survey(0)
	n := survey.Nodes[0]
	for _, id := range []string{"steps", "calls", "processes", "run_queue", "run_directory"} {
		n.wantCapability(t, id, "true")
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		t.Fatal(err)
	}
	if h := n.Hardware; h["cpus"] != float64(runtime.NumCPU()) || h["memory_bytes"] != float64(system.Totalram) || h["free_disk_bytes"] == nil {
		t.Errorf("got %v", h)
	}
	wantPhrases(t, i.stdout.String(), `"failures": []`, `"differences": []`, `"bench": null`)
	if left, _ := os.ReadDir(i.Dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestDoctorSaysWhyEBPFIsRefused(t *testing.T) {
	t.Parallel()
	needRoot(t)
	t.Run("another user", func(t *testing.T) {
		i := doctorJSON(t, nil)
		i.Dir, i.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		n := i.survey(0).Nodes[0]
		n.wantCapability(t, "steps", "true", "Python hook")
		n.wantCapability(t, "calls", "false", "lacks CAP_BPF", "sudo")
		n.wantCapability(t, "run_directory", "false", "permission denied", "-o DIR")
	})
	t.Run("user namespace", func(t *testing.T) {
		i, root := doctorJSON(t, nil), []syscall.SysProcIDMap{{Size: 1}}
		i.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: root, GidMappings: root}
		i.survey(0).Nodes[0].wantCapability(t, "calls", "false", "user namespace")
	})
	t.Run("no BTF", func(t *testing.T) {
		i := doctorJSON(t, nil)
		afterMounting(t, i.Cmd, "mount -t tmpfs none /sys/kernel/btf; [ ! -d /boot ] || mount -t tmpfs none /boot")
		i.survey(0).Nodes[0].wantCapability(t, "calls", "false", "no BTF")
	})
	t.Run("seccomp", func(t *testing.T) {
		i := doctorJSON(t, nil)
		refuseOnThisThread(t, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN)
		n := i.survey(0).Nodes[0]
		n.wantCapability(t, "calls", "false", "seccomp filter refuses")
		n.wantCapability(t, "processes", "false", "/proc is polled", "seccomp filter")
	})
}

// refuseOnThisThread sets a filter that children inherit. The thread ends with the test.
func refuseOnThisThread(t *testing.T, calls ...uint32) {
	runtime.LockOSThread()
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Fatal(errno)
	}
}

func TestDoctorTriesTheHookWhereRunWouldPutIt(t *testing.T) {
	t.Parallel()
	needRoot(t)
	unusable := filepath.Join(openDir(t), "a b;c")
	succeed(t, errors.Join(os.Mkdir(unusable, 0o777), os.Chmod(unusable, 0o777)))
	doctor := func() *invocation { return doctorJSON(t, []string{"TMPDIR=" + unusable}) }
	doctor().asNobody().survey(0).Nodes[0].wantCapability(t, "steps", "true", "Python hook")

	nowhere := doctor()
	nowhere.Args = slices.Concat(becomeNobody, nowhere.Args)
	afterMounting(t, nowhere.Cmd, "for dir in /tmp /var/tmp /dev/shm; do mount --rbind -o ro $dir $dir; done")
	nowhere.Dir = "/"
	nowhere.survey(0).Nodes[0].wantCapability(t, "steps", "false", "set TMPDIR")
}

func TestDoctorOnAFullDiskInMemory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	i := doctorJSON(t, nil, "--bench", "--dir", dir)
	afterMounting(t, i.Cmd, fmt.Sprintf("mount -t tmpfs -o size=4k none %s; echo >%[1]s/filler", dir))
	n := i.survey(0).Nodes[0]
	n.wantCapability(t, "run_directory", "false", "full")
	if wantPhrases(t, fmt.Sprint(n.Bench), "read_bytes_per_second:<nil>", "in memory"); n.Hardware["free_disk_bytes"] != 0.0 {
		t.Errorf("free disk is %v", n.Hardware["free_disk_bytes"])
	}
}

func TestDoctorTimesAReadOnlyDataSet(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("/var/tmp", "gpuprof-test-") // /tmp is often in memory.
	succeed(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	writeFiles(t, dir, map[string]string{"a.jpg": strings.Repeat("a", 100_001), "b.jpg": strings.Repeat("b", 100_001)})
	i := doctorJSON(t, nil, "--bench", "--dir", dir)
	afterMounting(t, i.Cmd, fmt.Sprintf("mount --bind -o ro %s %[1]s", dir))
	n := i.survey(0).Nodes[0]
	n.wantCapability(t, "run_directory", "false", "read-only")
	if rate, _ := n.Bench["read_bytes_per_second"].(float64); rate <= 0 || n.Bench["read_detail"] != "0.2 MiB of 2 of its files, by one thread with O_DIRECT" {
		t.Errorf("got %v", n.Bench)
	}
}

func TestDoctorRefusesBadUsageInOneLine(t *testing.T) {
	t.Parallel()
	for flags, phrase := range map[string]string{
		"--format xml": "--format text or json", "--dir missing": "no such file", "--dir " + binary: "not a directory", "node1": "--ssh",
		"--ssh -V": "USER@HOST", "--ssh a;b": "USER@HOST", "--ssh=": "USER@HOST", "--ssh": "--help",
	} {
		// With no ssh on the PATH, a guard that fails reaches no host.
		i := gpuprof(t, []string{"PATH=" + t.TempDir()}, append([]string{"doctor"}, strings.Fields(flags)...)...)
		i.start()
		i.wait(2)
		if i.wantSaid(phrase); i.stdout.Len() > 0 || strings.Count(i.stderr.String(), "\n") != 1 {
			t.Errorf("%s gave %q and %q", flags, &i.stdout, &i.stderr)
		}
	}
}
