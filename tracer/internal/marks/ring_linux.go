package marks

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	ringName = "/memfd:gpuprof-marks (deleted)"
	// slots are enough for some 4,000 steps.
	slots = 1 << 15
	// maxWriters is how many threads may be between taking a slot and filling it, with no mark lost sight of.
	maxWriters = 64
)

// sharedMemory is what the hook's ring.py writes. The job may write anything there, so it holds
// only numbers and text, and each is checked as a line from the pipe is.
type sharedMemory struct {
	// The recorder writes these.
	accepted, rangesPerSecond, clockNSPerSecond atomic.Int64
	_                                           [5]int64
	// The hook times some of its stores.
	costNS, costSamples atomic.Int64
	// It leaves out the user's ranges that are over the budget, and passes over most of a framework's.
	rangesSkipped, rangesPassed atomic.Int64
	// It adds up what the GPU's clock costs.
	clockCostNS atomic.Int64
	_           [3]int64
	// texts are marks as the pipe has them, by number.
	texts [4096][80]byte
	slots [slots]slot
}

// slot holds the mark whose sequence number, from 1, leaves its index when divided by slots.
// The sequence is written last.
type slot struct {
	time atomic.Int64
	// The main thread may be given as 0. text may have a flag.
	text, thread atomic.Uint32
	sequence     atomic.Uint64
	// These are a reading's: the time that it is about, and its figure. A wait's figure is its length.
	about, value atomic.Int64
}

const (
	// timedFlag stands for the pipe's "timed".
	timedFlag = 1 << 31
	// nativeFlag says that the preloaded library stored the mark, at next to no cost.
	nativeFlag = 1 << 30
)

// stored is a mark that has been taken out of a slot.
type stored struct {
	time, about, value int64
	thread, text       uint32
	// lost is how many marks before it were overwritten, or never finished.
	lost uint64
}

// ring reads one process's marks from memory that it shares.
type ring struct {
	*sharedMemory
	mapping []byte
	next    uint64
	// known has the texts that have been parsed, by number.
	known map[uint32]line

	// pending are the marks of buffer that have yet to be delivered, and last is the time of the one before.
	buffer, pending                        []stored
	last, costOfEach                       int64
	skippedSeen, passedSeen, clockCostSeen int64
}

func (m stored) isFromPython() bool { return m.text&nativeFlag == 0 }

var errNoRing = errors.New("it is not a ring of marks")

// openRing maps the memory behind one of a process's descriptors.
func openRing(pid int32, descriptor int64) (*ring, error) {
	// The job may have put any file there, and even opening a device can have effects.
	path := fmt.Sprintf("/proc/%d/fd/%d", pid, descriptor)
	if name, err := os.Readlink(path); name != ringName {
		return nil, errors.Join(errNoRing, err)
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	// Reading past the end of a file that has shrunk would kill the recorder.
	const size = int(unsafe.Sizeof(sharedMemory{}))
	var stat unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstat(fd, &stat) != nil || stat.Size != int64(size) {
		return nil, errNoRing
	}
	mapping, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	r := &ring{sharedMemory: (*sharedMemory)(unsafe.Pointer(&mapping[0])), mapping: mapping, next: 1, known: map[uint32]line{}}
	if !r.accepted.CompareAndSwap(0, 1) {
		r.close()
		return nil, errors.New("it is being read already")
	}
	return r, nil
}

// take appends the new marks, oldest first. It waits for one that a thread has yet to
// finish, unless a later one is from before giveUp.
func (r *ring) take(marks []stored, giveUp int64) []stored {
	var lost uint64
	for range 2 * slots {
		s := &r.slots[r.next%slots]
		sequence := s.sequence.Load()
		mark := stored{s.time.Load(), s.about.Load(), s.value.Load(), s.thread.Load(), s.text.Load(), lost}
		switch {
		case sequence != s.sequence.Load(): // It is being overwritten.
		case sequence == r.next:
			marks, lost = append(marks, mark), 0
			r.next++
		case sequence > r.next && sequence%slots == r.next%slots:
			// The writer has come round. What it has not yet reached again begins just after this slot.
			oldest := sequence - slots + 1
			lost, r.next = lost+oldest-r.next, oldest
		case r.hasLaterMark(giveUp):
			lost++
			r.next++
		default:
			return marks
		}
	}
	return marks
}

func (r *ring) hasLaterMark(before int64) bool {
	for later := r.next + 1; later <= r.next+maxWriters; later++ {
		if s := &r.slots[later%slots]; s.sequence.Load() >= later {
			return s.time.Load() < before
		}
	}
	return false
}

// lineOf gives what a mark's text means.
func (r *ring) lineOf(mark stored) (l line, ok bool) {
	mark.text &^= nativeFlag
	if mark.text&timedFlag != 0 {
		mark.text &^= timedFlag
		l, ok = r.lineOf(mark)
		l.Timed = true
		return l, ok && l.canBeTimed()
	}
	if l, ok = r.known[mark.text]; ok || int(mark.text) >= len(r.texts) {
		return l, ok
	}
	text, _, _ := bytes.Cut(r.texts[mark.text][:], []byte{0})
	if ok = l.setMark(word(string(text))) && l.notice == "" && l.CostNS == 0; ok {
		r.known[mark.text] = l
	}
	return l, ok
}

func (r *ring) close() { _ = unix.Munmap(r.mapping) }
