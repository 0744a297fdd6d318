// Package exits learns how processes ended that are not this one's children, with no privilege.
//
// /proc has a process's status from its exit until its parent waits for it. From Linux 6.15,
// a pidfd that was opened before then keeps it.
package exits

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/bpf"
)

// exit is the end of a process.
type exit struct {
	pid  int32
	time int64
	// name is that of its first thread. It is empty, and status may be nil, if its parent waited for it too soon.
	name   string
	status *syscall.WaitStatus
}

// watcher is for one goroutine.
type watcher struct {
	waiting sync.WaitGroup
	// closing is done once the watcher is closed.
	closing context.Context
	cancel  context.CancelFunc
	// ended has the exits in order, and room for all of them while at most maxWatched have not been taken.
	ended chan exit
}

const maxWatched = 2048

// newWatcher makes one that watches nothing yet.
func newWatcher() *watcher {
	w := &watcher{ended: make(chan exit, maxWatched)}
	w.closing, w.cancel = context.WithCancel(context.Background())
	return w
}

// watch reports whether the process's end will be told.
func (w *watcher) watch(pid int32) (parent int32, watched bool) {
	fd, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return 0, false
	}
	// Not from stat, which waits for an exec to finish, and so for the file system.
	_, parentLine, _ := strings.Cut(readProc(pid, "status"), "\nPPid:")
	_, _ = fmt.Sscan(parentLine, &parent)
	_ = unix.SetNonblock(fd, true) // So that Go's poller takes it.
	w.waiting.Go(func() {
		pidfd := os.NewFile(uintptr(fd), "pidfd")
		defer func() { _ = pidfd.Close() }()
		defer context.AfterFunc(w.closing, func() { _ = pidfd.SetReadDeadline(time.Unix(0, 1)) })()
		raw, _ := pidfd.SyscallConn() // It fails only for a nil file.
		if raw.Read(func(uintptr) bool { return w.look(pid, fd) }) != nil {
			w.look(pid, fd)
		}
	})
	return parent, true
}

// look reports whether the process has ended.
func (w *watcher) look(pid int32, fd int) bool {
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); ready <= 0 {
		return false
	}
	end := exit{pid: pid, time: bpf.Now()}
	if end.name, end.status = parseZombie(readProc(pid, "stat")); end.status == nil {
		end.status = keptStatus(fd)
	}
	w.ended <- end
	return true
}

// keptStatus tries for a moment, since /proc gives a process up just before the pidfd has its status.
func keptStatus(fd int) *syscall.WaitStatus {
	for range 20 {
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		if unix.IoctlPidfdInfo(fd, &info) != nil {
			return nil
		}
		if info.Mask&unix.PIDFD_INFO_EXIT != 0 {
			return new(syscall.WaitStatus(info.Exit_code))
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// close takes a last look at each process.
func (w *watcher) close() {
	w.cancel()
	w.waiting.Wait()
}

// readProc gives "" for a process that has gone.
func readProc(pid int32, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

// parseZombie is here because procfs does not give the status. It gives none for a new process that has taken the pid.
func parseZombie(stat string) (name string, _ *syscall.WaitStatus) {
	// The name may hold anything. What follows it starts at field 3 of proc(5).
	from, to := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[to+1:])
	const first, statusField = 3, 52
	if from < 0 || to < from || len(fields) <= statusField-first || fields[0] != "Z" {
		return "", nil
	}
	status, err := strconv.ParseUint(fields[statusField-first], 10, 32)
	if err != nil {
		return "", nil
	}
	return stat[from+1 : to], new(syscall.WaitStatus(status))
}
