package wrap

// #include "signals_linux.h"
import "C"

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	firstRealTime, lastSignal = 32, 64
	// witnessTimeout is how long a witness that is stopped or starved may hold up a signal.
	witnessTimeout = 2 * time.Second
)

// sent is a signal that this process or the witness got.
type sent struct {
	raw C.struct_wrap_signal
	// deadline is when to stop waiting for the other one to get it too.
	deadline time.Time
}

func (s sent) number() syscall.Signal { return syscall.Signal(s.raw.number) }

func (s sent) sameAs(other sent) bool {
	return s.raw.number == other.raw.number && s.raw.sender == other.raw.sender
}

func (s sent) forward(pid int) { C.wrap_forward(C.int(pid), s.raw) }

// caughtPipe is never closed, since a handler may write to it at any time.
var caughtPipe = sync.OnceValues(func() (ends [2]int, err error) {
	err = unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK)
	return ends, err
})

// catchSignals gives a descriptor for readSignals. Signals stay caught for good, so that a late one,
// or a closed standard error, cannot replace the job's exit status.
func catchSignals() (int, error) {
	ends, err := caughtPipe()
	if err != nil {
		return -1, err
	}
	_, _ = readSignals(ends[0], 0) // They were meant for an earlier command.
	// This unblocks them, and keeps Go's handler from ending the program.
	unread := make(chan os.Signal, 1)
	for number := syscall.Signal(1); number <= lastSignal; number++ {
		if !slices.Contains([]syscall.Signal{syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU}, number) {
			signal.Notify(unread, number)
		}
	}
	C.wrap_catch_signals(C.int(ends[1]))
	return ends[0], nil
}

func takePending(number syscall.Signal) { C.wrap_take_pending(C.int(number)) }

func suspend() { C.wrap_suspend() }

func releaseTSTP() { C.wrap_release_tstp() }

// readSignals gives those that are waiting on fd, each with a deadline so long from now.
func readSignals(fd int, wait time.Duration) (signals []sent, _ error) {
	for {
		var raw C.struct_wrap_signal
		n, err := unix.Read(fd, unsafe.Slice((*byte)(unsafe.Pointer(&raw)), unsafe.Sizeof(raw)))
		switch {
		case errors.Is(err, unix.EAGAIN):
			return signals, nil
		case n != int(unsafe.Sizeof(raw)):
			return signals, io.ErrUnexpectedEOF
		}
		signals = append(signals, sent{raw, time.Now().Add(wait)})
	}
}

// awaitInput returns at the deadline, unless that is zero, or sooner.
func awaitInput(deadline time.Time, fds ...int) {
	var inputs []unix.PollFd
	for _, fd := range fds {
		inputs = append(inputs, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	millis := -1
	if !deadline.IsZero() {
		millis = max(int(time.Until(deadline).Milliseconds())+1, 0)
	}
	_, _ = unix.Poll(inputs, millis)
}

// witness is the process of witness_linux.c. With no process, it has seen nothing.
type witness struct {
	pid, fd int
	seen    []sent
}

func startWitness(command []string) witness {
	pid, fd, _ := forkWithSocket(append(make([]string, 3), command...), func(argv **C.char, childEnd, _ C.int) (C.int, error) {
		child, err := C.wrap_fork_witness(argv, childEnd)
		return child, err
	})
	return witness{pid: pid, fd: fd}
}

// listen takes what the witness has told so far, and reports whether that answers a request.
func (w *witness) listen() (answered bool) {
	if w.pid == 0 {
		return true
	}
	told, err := readSignals(w.fd, witnessMemory)
	for _, s := range told {
		if s.number() == 0 {
			answered = true
		} else {
			w.seen = append(w.seen, s)
		}
	}
	if err != nil {
		w.dismiss()
	}
	return answered || err != nil
}

// catchUp returns once seen has every signal that the witness has been sent.
func (w *witness) catchUp() {
	if w.pid == 0 {
		return
	}
	_, _ = unix.Write(w.fd, []byte{0}) // One that has gone shows below.
	deadline := time.Now().Add(witnessTimeout)
	for !w.listen() {
		if time.Now().After(deadline) {
			w.dismiss()
			return
		}
		awaitInput(deadline, w.fd)
	}
}

func (w *witness) dismiss() {
	if w.pid == 0 {
		return
	}
	_ = unix.Close(w.fd)
	_ = syscall.Kill(w.pid, syscall.SIGKILL)
	_, _ = syscall.Wait4(w.pid, nil, 0, nil)
	w.pid, w.fd = 0, -1
}
