package gpu

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// lockLapse frees a card that has turned out to be another task's.
const lockLapse = 1500 * time.Millisecond

// cardLocks lets one of a run's recorders on a node write each card's rows. A lock is
// an abstract socket, which needs no file and which the kernel frees with its holder.
type cardLocks map[string]cardLock

type cardLock struct {
	fd   int
	used time.Time
}

func (c cardLocks) keepOwn(runID string, rows []trace.GPU) []trace.GPU {
	rows = slices.DeleteFunc(rows, func(row trace.GPU) bool { return !c.take(runID, row.UUID) })
	c.release(lockLapse)
	return rows
}

// take errs on the side of a row twice, which a report counts once.
func (c cardLocks) take(runID, uuid string) bool {
	lock, held := c[uuid]
	if !held {
		var err error
		if lock.fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
			return true
		}
		name := &unix.SockaddrUnix{Name: fmt.Sprintf("@gpuprof-%x", sha256.Sum256(fmt.Append(nil, os.Getuid(), " ", runID, " ", uuid)))}
		if unix.Bind(lock.fd, name) != nil || unix.Listen(lock.fd, 1024) != nil {
			defer func() { _ = unix.Close(lock.fd) }()
			return !isHeldByThisUser(lock.fd, name)
		}
	}
	// Those who asked who holds it would otherwise fill its queue.
	for {
		asker, _, err := unix.Accept4(lock.fd, unix.SOCK_CLOEXEC)
		if err != nil {
			break
		}
		_ = unix.Close(asker)
	}
	c[uuid] = cardLock{lock.fd, time.Now()}
	return true
}

// isHeldByThisUser keeps another user from silencing a card by taking its name.
func isHeldByThisUser(fd int, name unix.Sockaddr) bool {
	if unix.Connect(fd, name) != nil {
		return false
	}
	holder, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(holder.Uid) == os.Getuid()
}

// release frees the locks that have gone unused for so long.
func (c cardLocks) release(unused time.Duration) {
	for uuid, lock := range c {
		if time.Since(lock.used) >= unused {
			_ = unix.Close(lock.fd)
			delete(c, uuid)
		}
	}
}
