package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf/link"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"
)

// links is a changing set of probes on one file in one process.
type links struct {
	*Process
	path string

	mu     sync.Mutex
	closed bool
	// open holds each perf event under its own point, or the two multi links under offset 0.
	open map[point]io.Closer
}

type point struct {
	offset uint64
	ret    bool
}

// Links starts an empty set of probes on the file at path, which must stay valid.
func (p *Process) Links(path string) SetLinks {
	l := &links{Process: p, path: path}
	p.links = append(p.links, l)
	return l.set
}

// SetLinks attaches probes to sites, and to no others. Those that stay miss no hit.
// It returns once the new ones are live; gone is closed when the old ones no
// longer cost anything, which can take a long time. A process that has ended
// is an error that wraps os.ErrNotExist or syscall.ESRCH. Any goroutine may call it.
type SetLinks func(sites []Site) (gone <-chan struct{}, err error)

func (l *links) set(sites []Site) (gone <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	done := make(chan struct{})
	if l.closed {
		close(done)
		return done, os.ErrNotExist
	}
	l.probes.changing.Add(1)
	old := l.open
	l.open = map[point]io.Closer{}
	if len(sites) > 0 {
		err = l.attach(sites, old)
	}
	l.probes.detaching.Go(func() {
		l.detach(old, func() {})
		l.probes.changing.Add(-1)
		close(done)
	})
	return done, err
}

func (l *links) attach(sites []Site, old map[point]io.Closer) error {
	file, done, err := openExecutable(l.path)
	defer done()
	// Probes go live one by one, so nothing may be seen to open before its end can be.
	openers, others := lo.FilterReject(sites, func(s Site, _ int) bool { return s.opens() })
	switch {
	case err != nil:
		return err
	case l.probes.multi:
		return l.attachMulti(file, append(others, openers...))
	}
	return l.attachEach(file, append(others, openers...), old)
}

func (l *links) attachMulti(file *link.Executable, sites []Site) error {
	entries := lo.Map(sites, func(s Site, _ int) uint64 { return s.Offset })
	returns := lo.FilterMap(sites, func(s Site, _ int) (uint64, bool) { return s.Offset, s.Role >= Call })
	// Returns first, so that no call is seen to start and not to end.
	if len(returns) > 0 {
		attached, err := file.UretprobeMulti(nil, l.probes.objects.OnReturn,
			&link.UprobeMultiOptions{Addresses: returns, PID: uint32(l.pid)})
		if err != nil {
			return err
		}
		l.open[point{ret: true}] = attached
	}
	attached, err := file.UprobeMulti(nil, l.probes.objects.OnEntry,
		&link.UprobeMultiOptions{Addresses: entries, PID: uint32(l.pid)})
	if err == nil {
		l.open[point{}] = attached
	}
	return err
}

// attachEach takes what it can reuse out of old.
func (l *links) attachEach(file *link.Executable, sites []Site, old map[point]io.Closer) (err error) {
	for _, s := range sites {
		for _, at := range []point{{s.Offset, true}, {s.Offset, false}} {
			attached, kept := old[at]
			options := &link.UprobeOptions{Address: s.Offset, PID: l.pid}
			switch {
			case at.ret && s.Role < Call:
				continue
			case kept:
				delete(old, at)
			case at.ret:
				attached, err = file.Uretprobe("", l.probes.objects.OnReturn, options)
			default:
				attached, err = file.Uprobe("", l.probes.objects.OnEntry, options)
			}
			if err != nil {
				return err
			}
			l.open[at] = attached
		}
	}
	return nil
}

// Closing a multi link waits for a grace period after removing its probes, so
// closing two in turn would leave the second trapping. Perf events close under
// one kernel lock, where more threads would only queue; awaitTurn precedes each.
func (l *links) detach(old map[point]io.Closer, awaitTurn func()) {
	var closing sync.WaitGroup
	for _, at := range slices.SortedFunc(maps.Keys(old), detachOrder) {
		if l.probes.multi {
			closing.Go(func() { _ = old[at].Close() })
		} else {
			awaitTurn()
			_ = old[at].Close()
		}
	}
	closing.Wait()
}

// A function traps until both its events have closed, so they go together. The
// return goes first: left alone it would cost as much as both, and only the
// entry charges the budget.
func detachOrder(a, b point) int {
	return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(flag(b.ret), flag(a.ret)))
}

// release takes its turn among others, so that a crowd of ended processes
// neither ties up a thread each nor gets ahead of a live one's attach or detach.
func (l *links) release() {
	l.mu.Lock()
	old := l.open
	l.open, l.closed = nil, true
	l.mu.Unlock()
	if len(old) == 0 {
		return
	}
	l.probes.releasing <- struct{}{}
	l.detach(old, l.probes.yieldToLive)
	<-l.probes.releasing
}

// Opening a perf event needs the lock that closing one holds for a tenth of a
// second, and a new process makes calls unseen until its hundred are all open.
func (p *Probes) yieldToLive() {
	for p.changing.Load() > 0 {
		time.Sleep(10 * time.Millisecond)
	}
}

// openExecutable also takes a descriptor's path in /proc for a file that may be read and not examined, as one in a rootless
// image is. The library examines a path when it is given it, and the kernel follows it only later. So until done, another descriptor stands in.
func openExecutable(path string) (file *link.Executable, done func(), err error) {
	file, err = link.OpenExecutable(path)
	var actual int
	if _, isNoDescriptor := fmt.Sscanf(path, "/proc/self/fd/%d", &actual); isNoDescriptor != nil || !errors.Is(err, fs.ErrPermission) {
		return file, func() {}, err
	}
	standIn, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, func() {}, err
	}
	file, err = link.OpenExecutable(fmt.Sprint("/proc/self/fd/", standIn))
	return file, func() { _ = unix.Close(standIn) }, errors.Join(err, unix.Dup3(actual, standIn, unix.O_CLOEXEC))
}
