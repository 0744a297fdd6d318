package tree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/bpf"
)

const (
	ringPages = 32
	maxCPUs   = 4096
	// With less room than this, a ring is taken to have turned a record away.
	leastRoom = 256
)

// ring receives the tree's records from one CPU. They come from a perf event
// that counts nothing and that every descendant inherits.
type ring struct {
	file   *os.File
	memory []byte
	record []byte
	// presumed is how many losses were counted before the kernel told of them.
	presumed int64
}

func (f *Follower) openRings(wake chan<- struct{}) error {
	for cpu := range maxCPUs {
		switch r, err := openRing(int(f.root), cpu, wake); {
		case err == nil:
			f.rings = append(f.rings, r)
		case errors.Is(err, unix.ENODEV): // Offline.
		case errors.Is(err, unix.EINVAL) && len(f.rings) > 0:
			return nil
		default:
			f.Close()
			return fmt.Errorf("perf_event_open: %w", err)
		}
	}
	return nil
}

func openRing(pid, cpu int, wake chan<- struct{}) (*ring, error) {
	attr := unix.PerfEventAttr{
		Type:        unix.PERF_TYPE_SOFTWARE,
		Config:      unix.PERF_COUNT_SW_DUMMY,
		Size:        uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample_type: unix.PERF_SAMPLE_TIME,
		Clockid:     unix.CLOCK_MONOTONIC,
		Wakeup:      1,
		Bits: unix.PerfBitInherit | unix.PerfBitMmap | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask | unix.PerfBitSampleIDAll |
			unix.PerfBitUseClockID | unix.PerfBitWatermark | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
	}
	fd, err := unix.PerfEventOpen(&attr, pid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(fd, 0, (1+ringPages)*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &ring{file: bpf.WakeWhenReadable(fd, wake), memory: memory}, nil
}

func (r *ring) read(visit func(Change)) (lost int64) {
	header := (*unix.PerfEventMmapPage)(unsafe.Pointer(&r.memory[0]))
	data := r.memory[os.Getpagesize():]
	head, tail := atomic.LoadUint64(&header.Data_head), header.Data_tail
	wasFull := len(data)-int(head-tail) < leastRoom
	for tail < head {
		at := int(tail % uint64(len(data)))
		size := int(binary.NativeEndian.Uint16(data[at+6:]))
		r.record = append(r.record[:0], data[at:min(at+size, len(data))]...)
		r.record = append(r.record, data[:size-len(r.record)]...)
		lost += parse(r.record, visit)
		tail += uint64(size)
	}
	atomic.StoreUint64(&header.Data_tail, tail)
	if lost > 0 {
		lost, r.presumed = max(lost-r.presumed, 1), 0
	}
	// The kernel tells of a loss only with this CPU's next record, which may never come.
	if wasFull {
		lost, r.presumed = lost+1, r.presumed+1
	}
	return lost
}

// parse follows the record layouts in perf_event_open(2).
func parse(record []byte, visit func(Change)) (lost int64) {
	u32 := func(at int) int32 { return int32(binary.NativeEndian.Uint32(record[at:])) }
	u64 := func(at int) uint64 { return binary.NativeEndian.Uint64(record[at:]) }
	change := Change{PID: u32(8), Time: int64(u64(len(record) - 8))}
	switch kind := u32(0); {
	case kind == unix.PERF_RECORD_LOST:
		return int64(u64(16))
	case kind == unix.PERF_RECORD_MMAP:
		path, _, _ := bytes.Cut(record[40:], []byte{0})
		change.Kind = Mapped
		change.Mapping = Mapping{Path: string(path), Start: u64(16), End: u64(16) + u64(24), Offset: u64(32)}
	case kind == unix.PERF_RECORD_COMM && binary.NativeEndian.Uint16(record[4:])&unix.PERF_RECORD_MISC_COMM_EXEC != 0:
		change.Kind = Executed
	case kind == unix.PERF_RECORD_FORK && u32(16) == change.PID:
		change.Kind, change.Parent = Forked, u32(12)
	case kind == unix.PERF_RECORD_EXIT && u32(16) == change.PID:
		change.Kind = leaderExited
	case kind == unix.PERF_RECORD_FORK:
		change.Kind = threadStarted
	case kind == unix.PERF_RECORD_EXIT:
		change.Kind = threadExited
	default:
		return 0
	}
	visit(change)
	return 0
}
