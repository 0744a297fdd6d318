// Package exits learns how processes ended that are not this one's children, with no privilege.
//
// /proc has a process's status from its exit until its parent waits for it. From Linux 6.15,
// a pidfd that was opened before then keeps it.
package exits

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxWatched = 2048
	// sizesPerCall bounds the cost of Weigh in a job with very many processes.
	sizesPerCall = 64
	// settling is how long a new process takes to fault in what it starts with.
	settling = time.Second
)

// Exit is the end of a process.
type Exit struct {
	PID, Parent int32
	// Name is that of its first thread, as last seen.
	Name string
	// Time is on the watcher's clock.
	Time int64
	// Status is nil if its parent waited for it too soon.
	Status *syscall.WaitStatus
	// The sizes are 0 if it was never weighed.
	FirstRSSBytes, LastRSSBytes int64
}

// Watcher is for one goroutine.
type Watcher struct {
	clock   func() int64
	waiting sync.WaitGroup

	mu      sync.Mutex
	watched map[int32]*process
	ended   []Exit
}

type process struct {
	Exit
	pidfd *os.File
	since int64
}

// New makes a watcher that takes times in nanoseconds from clock.
func New(clock func() int64) *Watcher { return &Watcher{clock: clock, watched: map[int32]*process{}} }

// Watch reports whether the process's end will be told, which it may already have been asked to do.
func (w *Watcher) Watch(pid int32) (parent int32, watched bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.watched[pid]; p != nil {
		return p.Parent, true
	}
	if len(w.watched) == maxWatched {
		return 0, false
	}
	fd, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return 0, false
	}
	_ = unix.SetNonblock(fd, true) // So that Go's poller takes it.
	p := &process{Exit: Exit{PID: pid}, pidfd: os.NewFile(uintptr(fd), "pidfd"), since: w.clock()}
	// Not from stat, which waits for an exec to finish, and so for the file system.
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, parentLine, _ := strings.Cut(string(status), "\nPPid:")
	_, _ = fmt.Sscan(parentLine, &p.Parent)
	w.watched[pid] = p
	w.waiting.Go(func() { w.await(p) })
	return p.Parent, true
}

func (w *Watcher) await(p *process) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		look := func(fd uintptr) bool { return w.look(p, int(fd)) }
		if raw.Read(look) != nil { // Close has set a deadline.
			_ = raw.Control(func(fd uintptr) { look(fd) })
		}
	}
	_ = p.pidfd.Close()
}

// look reports whether the process has ended.
func (w *Watcher) look(p *process, fd int) bool {
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); ready <= 0 {
		return false
	}
	now := w.clock()
	zombie, found := readStat(p.PID)
	var kept *syscall.WaitStatus
	if !found || !zombie.hasEnded {
		kept = keptStatus(fd)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p.Time = now
	if found && zombie.hasEnded {
		p.Name, p.Status = zombie.name, &zombie.status
	} else {
		p.Status = kept
	}
	delete(w.watched, p.PID)
	w.ended = append(w.ended, p.Exit)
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

// Weigh notes the processes' sizes and names, which are gone by the time that they have ended.
// It gives those that have settled, with no status.
func (w *Watcher) Weigh() (weighed []Exit) {
	w.mu.Lock()
	var some []*process
	// A map's order is random, so each has its turn.
	for _, p := range w.watched {
		if len(some) < sizesPerCall {
			some = append(some, p)
		}
	}
	w.mu.Unlock()
	for _, p := range some {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.PID))
		// Unlike stat, this takes no lock that a stuck exec may hold.
		sizes, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.PID))
		var total, resident int64
		_, _ = fmt.Sscan(string(sizes), &total, &resident)
		if resident == 0 {
			continue
		}
		w.mu.Lock()
		p.Name, p.LastRSSBytes = strings.TrimSpace(string(name)), resident*int64(os.Getpagesize())
		if p.FirstRSSBytes == 0 && w.clock()-p.since >= int64(settling) {
			p.FirstRSSBytes = p.LastRSSBytes
		}
		if p.FirstRSSBytes > 0 {
			weighed = append(weighed, p.Exit)
		}
		w.mu.Unlock()
	}
	return weighed
}

// Take gives the processes that have ended since it was last called, in order.
func (w *Watcher) Take() []Exit {
	w.mu.Lock()
	defer w.mu.Unlock()
	ended := w.ended
	w.ended = nil
	return ended
}

// Close takes a last look at each process. Take still works afterwards.
func (w *Watcher) Close() {
	w.mu.Lock()
	for _, p := range w.watched {
		_ = p.pidfd.SetReadDeadline(time.Unix(0, 1))
	}
	w.mu.Unlock()
	w.waiting.Wait()
}

type stat struct {
	name string
	// hasEnded is false of a new process that has taken the pid.
	hasEnded bool
	status   syscall.WaitStatus
}

// readStat is here because procfs does not give the status.
func readStat(pid int32) (_ stat, found bool) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return parseStat(string(data))
}

func parseStat(text string) (_ stat, found bool) {
	// The name may hold anything. What follows it starts at field 3 of proc(5).
	from, to := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[to+1:])
	const first, statusField = 3, 52
	if from < 0 || to < from || len(fields) <= statusField-first {
		return stat{}, false
	}
	status, err := strconv.ParseUint(fields[statusField-first], 10, 32)
	return stat{name: text[from+1 : to], hasEnded: fields[0] == "Z", status: syscall.WaitStatus(status)}, err == nil
}
