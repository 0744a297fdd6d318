// Package sampler is the process that reads a job's Python stacks, and the recorder's end of the line to it.
//
// The sampler has no capabilities, since what it parses is the job's heap. The kernel checks the right to
// read a process as /proc/PID/mem is opened, so whoever has that right opens it and passes it on.
package sampler

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Hello is the first byte on a line to a helper that is to be a sampler.
const Hello = 0

// maxFiles is what one request may bring. The kernel allows 253.
const maxFiles = 240

// Tier says how often a process is sampled. Those of a tier take turns.
type Tier uint8

const (
	Main Tier = iota
	Worker
	Background

	tiers
)

// Seat is a process to sample. Its ID changes when it starts another program.
type Seat struct {
	ID   int64
	Tier Tier
	// Thread is 0 for its first.
	Thread uint32
}

// request comes after one byte, which carries the files of Added.
type request struct {
	Added []target
	// Seats has all that are still wanted. With a Period of 0, none is sampled.
	Seats  []Seat
	Period time.Duration
	Dump   bool
}

// target comes with its memory, and then with a file for each of its Images.
type target struct {
	ID     int64
	PID    int32
	Images []image
}

// image is a file that may hold the interpreter, with its code from Offset on mapped at Start.
type image struct{ Start, Offset uint64 }

type reply struct {
	// Stacks continues the list that samples point into, which Restarts empties first.
	Restarts bool
	Stacks   []trace.Frames
	Samples  []sample
	// Problems are by seat. An empty one withdraws an earlier one.
	Problems map[int64]string
	Torn     int64
	Dumps    []Dump
}

type sample struct {
	Reading
	Stack int
}

// Reading is a sample but for its stack. It stands for NS of its thread's time.
type Reading struct {
	ID, Time, NS   int64
	Thread         uint32
	State          State
	HoldsGIL, InGC bool
}

// State is what the kernel says of a thread. One that waits for a CPU is Running.
type State uint8

const (
	Unknown State = iota
	Running
	Blocked
)

// IsRunning is nil if that is unknown.
func (s State) IsRunning() *bool {
	if s == Unknown {
		return nil
	}
	return new(s == Running)
}

// Dump is the stack of one thread. IsSeats is true of the one that is sampled.
type Dump struct {
	ID      int64
	IsSeats bool
	State   State
	Frames  trace.Frames
}

// Line is a stream socket.
type Line interface {
	io.ReadWriteCloser
	syscall.Conn
}

func sendFiles(line Line, files []*os.File) (err error) {
	var rights []byte
	if len(files) > 0 {
		var descriptors []int
		for _, file := range files {
			descriptors = append(descriptors, int(file.Fd()))
		}
		rights = unix.UnixRights(descriptors...)
	}
	raw, unusable := line.SyscallConn()
	if unusable != nil {
		return unusable
	}
	closed := raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), []byte{0}, rights, nil, unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(closed, err)
}

func receiveFiles(socket int) (files []*os.File, _ error) {
	rights := make([]byte, unix.CmsgSpace(4*maxFiles))
	n, rightsBytes, _, _, err := unix.Recvmsg(socket, []byte{0}, rights, unix.MSG_CMSG_CLOEXEC)
	if n <= 0 {
		return nil, errors.Join(io.EOF, err)
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsBytes])
	for _, message := range messages {
		descriptors, _ := unix.ParseUnixRights(&message)
		for _, fd := range descriptors {
			files = append(files, os.NewFile(uintptr(fd), "the job's"))
		}
	}
	return files, err
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
