// Package tree follows a process and all its descendants through fork, exec,
// mmap and exit, with no hook that other processes on the node would feel.
package tree

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Kind is what a process did.
type Kind uint8

const (
	// Forked introduces a process. It has its Parent's mappings, if that is known.
	Forked Kind = iota
	// Executed drops its mappings.
	Executed
	// Mapped adds an executable Mapping, or repeats one.
	Mapped
	Exited
	// Identified gives its Environ, some time after a fork or an exec. A Follower makes none.
	Identified

	// A process has exited once all its threads have.
	threadStarted
	threadExited
	leaderExited
)

// Change is one thing that happened in the tree. A process is always
// introduced first, and nothing follows its exit.
type Change struct {
	Kind        Kind
	Time        int64
	PID, Parent int32
	// Before says that it was so already when following began.
	Before  bool
	Environ []string
	Mapping
}

// Mapping is part of a file in a process's memory.
type Mapping struct {
	Path               string
	Start, End, Offset uint64
}

// The libraries that show a process to have a part in training.
const TorchLibrary, CUDALibrary = "libtorch_cpu.so", "libcuda.so"

// IsTorch reports whether it is of the library that has PyTorch's marks.
func (m Mapping) IsTorch() bool { return strings.HasPrefix(filepath.Base(m.Path), TorchLibrary) }

// IsCUDA reports whether it is of the CUDA driver's library.
func (m Mapping) IsCUDA() bool { return strings.HasPrefix(filepath.Base(m.Path), CUDALibrary) }

const pollEvery = int64(time.Second)

// Follower follows one tree.
type Follower struct {
	root  int32
	begun bool
	rings []*ring
	// Refusal is why the kernel does not report changes, so that /proc is polled instead.
	Refusal error
	// Lost counts the kernel's reports that found no room. /proc makes up for
	// all but processes that have ended meanwhile.
	Lost int64

	members   map[int32]*threads
	strangers map[int32]bool
	// foundGone are those that the last scan missed. The kernel may yet report their last moments.
	foundGone           map[int32]bool
	held                []Change
	nextScan, pollEvery int64
	// cgroups, if set, says who the members are. joining lasts until a running job has been looked at.
	cgroups func() []string
	joining bool
	// headStart is the age up to which a process found by that first look counts as new.
	headStart time.Duration
}

type threads struct {
	others     int
	leaderGone bool
	image
}

// Follow starts following root, which should not have started its program yet.
// wake gets a value, if it has room, whenever there are changes.
func Follow(root int, wake chan<- struct{}) *Follower {
	f := &Follower{root: int32(root), members: map[int32]*threads{}}
	if f.Refusal = f.openRings(wake); f.Refusal != nil {
		f.pollEvery = pollEvery
	}
	return f
}

// Changes hands over what happened up to now, on the monotonic clock, in order.
func (f *Follower) Changes(now int64, visit func(Change)) {
	admit := func(c Change) { f.admit(c, visit) }
	if f.root != 0 && !f.begun {
		admit(Change{Kind: Forked, Time: now, PID: f.root})
	}
	f.begun = true
	var lost int64
	for _, r := range f.rings {
		lost += r.read(func(c Change) { f.held = append(f.held, c) })
	}
	// What came later may have a cause in a ring that was read too early.
	slices.SortStableFunc(f.held, func(a, b Change) int { return cmp.Compare(a.Time, b.Time) })
	for len(f.held) > 0 && f.held[0].Time <= now {
		admit(f.held[0])
		f.held = f.held[1:]
	}
	f.Lost += lost
	if lost > 0 {
		for _, member := range f.members {
			*member = threads{leaderGone: member.leaderGone} // The count is spoilt, so go by the leader.
		}
	}
	if lost > 0 || f.pollEvery > 0 && now >= f.nextScan {
		f.scan(now, admit)
		f.nextScan, f.joining = now+f.pollEvery, false
	}
}

func (f *Follower) admit(c Change, visit func(Change)) {
	member := f.members[c.PID]
	switch {
	case c.Kind == Forked && member != nil, c.Kind >= Exited && member == nil, c.Kind != Forked && member == nil && f.foundGone[c.PID]:
		return
	case c.Kind > Exited:
		if member.take(c.Kind) {
			f.admit(Change{Kind: Exited, Time: c.Time, PID: c.PID}, visit)
		}
		return
	case c.Kind == Exited:
		delete(f.members, c.PID)
	case member == nil || c.Kind == Executed:
		f.members[c.PID] = &threads{}
		if member == nil && c.Kind != Forked {
			visit(Change{Kind: Forked, Time: c.Time, PID: c.PID})
		}
	}
	visit(c)
}

func (t *threads) take(kind Kind) (allGone bool) {
	switch kind {
	case threadStarted:
		t.others++
	case threadExited:
		t.others--
	default:
		t.leaderGone = true
	}
	return t.leaderGone && t.others <= 0
}

// Over reports whether the first process has exited or, for a cgroup, every one.
func (f *Follower) Over() bool { return len(f.members) == 0 || f.root != 0 && f.members[f.root] == nil }

// Close stops following.
func (f *Follower) Close() {
	for _, r := range f.rings {
		_ = r.file.Close()
		_ = unix.Munmap(r.memory)
	}
	f.rings = nil
}
