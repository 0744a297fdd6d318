package marks

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// wantedBytes is the most that any user may ask for by default: some 25,000 marks.
const wantedBytes = 1 << 20

// pipe is read on a timer and kept from Go's poller, since waking a reader
// would cost the job several times what a write does.
type pipe struct {
	fd, capacity int
	buffer       []byte
	// unfinished is the start of a line whose end has yet to come.
	unfinished []byte
	// isRetired means that a cleaner has removed its name.
	isRetired bool
}

func openPipe(path string) (*pipe, error) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, wantedBytes)
	capacity, _ := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	return &pipe{fd: fd, capacity: capacity}, nil
}

// read hands over the lines that are waiting, and says whether some may have found no room.
func (p *pipe) read(visit func(string)) (wasFull bool) {
	waiting, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
	if waiting <= 0 {
		return false
	}
	p.buffer = slices.Grow(p.buffer[:0], waiting)
	wasFull = p.isFull(waiting)
	n, _ := unix.Read(p.fd, p.buffer[:cap(p.buffer)])
	for text := range bytes.Lines(p.buffer[:max(n, 0)]) {
		text, whole := bytes.CutSuffix(text, []byte("\n"))
		p.unfinished = append(p.unfinished, text[:min(len(text), maxNoteBytes+1-len(p.unfinished))]...)
		if whole {
			visit(string(p.unfinished))
			p.unfinished = p.unfinished[:0]
		}
	}
	return wasFull
}

func (p *pipe) isFull(waiting int) bool {
	if p.isRetired {
		// Only a writing end can ask. A page that lacks the room for a line is left short.
		return waiting > p.capacity*7/8-os.Getpagesize()
	}
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLOUT}}, 0)
	return err == nil && ready == 0
}

// retire gives up this process's own writing end, so that closeIfAbandoned can tell when the job's have gone too.
func (p *pipe) retire() {
	const flags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	if fd, err := unix.Open(fmt.Sprint("/proc/self/fd/", p.fd), flags, 0); err == nil {
		p.close()
		p.fd, p.isRetired = fd, true
	}
}

// closeIfAbandoned closes a retired pipe that is empty and has no writer.
func (p *pipe) closeIfAbandoned() bool {
	state := []unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}
	if _, _ = unix.Poll(state, 0); state[0].Revents != unix.POLLHUP {
		return false
	}
	p.close()
	return true
}

func (p *pipe) close() { _ = unix.Close(p.fd) }
