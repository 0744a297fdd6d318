package bpf

// #include "stubs_linux.h"
import "C"

import (
	"bytes"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// CanTimeCalls reports whether return probes are safe in a process. From Linux
// 6.11 they make a system call, and until that was exempted a seccomp filter
// such as Docker's refused it and so killed the process.
func (p *Probes) CanTimeCalls(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err == nil && (bytes.Contains(status, []byte("\nSeccomp:\t0")) || !bytes.Contains(status, []byte("\nSeccomp:"))) {
		return true
	}
	return p.returnsUnderSeccomp()
}

// survivesSeccomp tries it on a child made for the purpose.
func (p *Probes) survivesSeccomp() bool {
	var gate [2]int
	if unix.Pipe2(gate[:], unix.O_CLOEXEC) != nil {
		return false
	}
	pid := int(C.stub_fork_filtered(C.int(gate[0]), C.int(gate[1])))
	_ = unix.Close(gate[0])
	if pid < 0 {
		_ = unix.Close(gate[1])
		return false
	}
	child, err := p.probeStubs(pid, p.stubs[:1])
	if err == nil {
		defer child.Release()
		_, _ = unix.Write(gate[1], []byte{0})
	}
	_ = unix.Close(gate[1])
	var status syscall.WaitStatus
	_, err = syscall.Wait4(pid, &status, 0, nil)
	return err == nil && status.Exited() && status.ExitStatus() == 0
}
