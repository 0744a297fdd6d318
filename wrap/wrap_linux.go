// Package wrap runs a command exactly as it would run unwrapped: with the same
// descriptors, terminal, process group, limits, signal dispositions and mask.
//
// It is for a program whose purpose is to stand in for that command. Run takes
// over the program's signals, and gives up its standard input and output and
// every inherited descriptor but standard error.
//
// It is gpuprof's own plumbing, and not meant for users.
package wrap

// #cgo LDFLAGS: -ldl
// #include <stdlib.h>
// #include "native_linux.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"
)

// BeforeExec runs once the process exists and before the command starts in it. If it fails, the command never
// starts. Otherwise it gives variables to set for the command, as NAME=VALUE. preload.Variable is not set, but
// names a library through which to start the command.
type BeforeExec func(pid int) (variables []string, err error)

// Result is how the command ended.
type Result struct {
	Status syscall.WaitStatus
	Usage  syscall.Rusage
	Wall   time.Duration
	// StopSignal is the first that told the command to stop, or 0. Status does not show one that it caught.
	StopSignal syscall.Signal
}

// Exit ends this program the way the command ended. A shell loop stops on
// Ctrl-C only if its child dies of the signal, so exiting 130 is not enough.
func (r Result) Exit() {
	if r.Status.Signaled() {
		C.wrap_die_of(C.int(r.Status.Signal()))
		os.Exit(128 + int(r.Status.Signal()))
	}
	os.Exit(r.Status.ExitStatus())
}

// Run looks the command up as a shell would, and runs it to its end, forwarding signals to it. An error means
// that it never started; where the command is to blame, the error has a method
// ExitCode that gives what a shell would exit with.
func Run(command []string, beforeExec BeforeExec) (Result, error) {
	if err := lookUp(command); err != nil {
		return Result{}, err
	}
	relay, err := startRelay()
	if err != nil {
		return Result{}, fmt.Errorf("cannot start %s: %w", command[0], err)
	}
	defer relay.stop()

	pid, fd, err := forkWithSocket(command, func(argv **C.char, childEnd, parentEnd C.int) (C.int, error) {
		child, err := C.wrap_fork_gated(argv, childEnd, parentEnd)
		return child, err
	})
	if err != nil {
		return Result{}, fmt.Errorf("cannot start %s: %w", command[0], err)
	}
	gate := os.NewFile(uintptr(fd), "gate")
	relay.forwardTo(pid, command)
	releaseInherited()
	variables, err := beforeExec(pid)
	started := time.Now()
	if err == nil {
		err = openGate(gate, command[0], variables)
	}
	_ = gate.Close()

	// The pid stays reserved until the job is reaped, so no signal can go astray.
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	result := Result{Wall: time.Since(started)}
	relay.stop()
	result.StopSignal = relay.lastWord()
	_, waitErr := syscall.Wait4(pid, &result.Status, 0, &result.Usage)
	if err != nil {
		return Result{}, err
	}
	return result, waitErr
}

type forkFunc func(argv **C.char, childEnd, parentEnd C.int) (pid C.int, err error)

// forkWithSocket gives the child's pid, and this process's end of a socket to it.
func forkWithSocket(args []string, fork forkFunc) (pid, fd int, err error) {
	argv := make([]*C.char, len(args)+1)
	for i, arg := range args {
		argv[i] = C.CString(arg)
		defer C.free(unsafe.Pointer(argv[i]))
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, -1, err
	}
	defer func() { _ = unix.Close(ends[0]) }()
	child, err := fork(&argv[0], C.int(ends[0]), C.int(ends[1]))
	if child < 0 {
		_ = unix.Close(ends[1])
		return 0, -1, err
	}
	_ = unix.SetNonblock(ends[1], true)
	return int(child), ends[1], nil
}

// openGate lets the child exec. If a signal has killed it already, that is the
// job's exit status and not an error.
func openGate(gate *os.File, name string, variables []string) error {
	var message []byte
	for _, variable := range variables {
		message = append(append(message, variable...), 0)
	}
	if len(message) >= C.WRAP_VARIABLES_BYTES {
		return cannotExecute(name, syscall.E2BIG)
	}
	_, _ = gate.Write(append(message, 0))
	reply := []byte{0}
	if n, _ := gate.Read(reply); n == 0 {
		return nil
	}
	if errno := syscall.Errno(reply[0]); errno != syscall.ENOENT {
		return cannotExecute(name, errno)
	}
	return cli.Exit(name+": its interpreter was not found; check its #! line, line endings included", 127)
}

// releaseInherited closes this program's copies of the job's descriptors, so
// that whoever is at the other end sees the job close them, and so that no
// helper started later inherits one. Go opens its own with close-on-exec.
func releaseInherited() {
	if null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0); err == nil {
		_ = unix.Dup3(int(null.Fd()), 0, 0)
		_ = unix.Dup3(int(null.Fd()), 1, 0)
		_ = null.Close()
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
