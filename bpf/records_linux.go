package bpf

import (
	"bytes"
	"errors"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// Kind is what a Record says.
type Kind uint8

const (
	// Begin and End bracket an Activity. Some only begin.
	Begin = Kind(probesRecordKindRECORD_BEGIN)
	End   = Kind(probesRecordKindRECORD_END)
	// Blocked ends a wait of Value nanoseconds.
	Blocked = Kind(probesRecordKindRECORD_BLOCKED)
	// Allocated gives a Handle to Value bytes, and Freed takes it back.
	Allocated = Kind(probesRecordKindRECORD_ALLOCATED)
	Freed     = Kind(probesRecordKindRECORD_FREED)
	// Communicator gives a Handle. Value has its size in the high half, or 0 if
	// that is unknown, and the caller's rank in the low.
	Communicator = Kind(probesRecordKindRECORD_COMMUNICATOR)
	// Tripped comes from a Tripwire.
	Tripped = Kind(probesRecordKindRECORD_TRIPPED)
)

// Record is one thing that a thread did.
type Record struct {
	Time int64
	PID  int32
	// Thread is 0 for the main one.
	Thread        uint32
	Kind          Kind
	Activity      Activity
	Handle, Value uint64
	// MarksSpent is Spent(0) and Lost is the records lost, for the process so far.
	MarksSpent, Lost int64
	// Name is good only until the next record.
	Name []byte
}

func (p *Probes) openRing(wake chan<- struct{}) (err error) {
	if p.ring, err = ringbuf.NewReader(p.objects.Records); err != nil {
		return err
	}
	p.ring.SetDeadline(time.Unix(0, 1))
	// The reader cannot wait and be read at once, so Go's poller waits on a copy.
	fd, err := unix.FcntlInt(uintptr(p.objects.Records.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	p.urgent = WakeWhenReadable(fd, wake)
	return nil
}

// WakeWhenReadable takes over a descriptor. Until the file is closed, wake gets a value, if it has room,
// whenever the kernel has more for it.
func WakeWhenReadable(fd int, wake chan<- struct{}) *os.File {
	_ = unix.SetNonblock(fd, true) // So that Go's poller takes it.
	file := os.NewFile(uintptr(fd), "ring")
	raw, _ := file.SyscallConn() // It fails only for a nil file.
	go func() {
		_ = raw.Read(func(uintptr) bool {
			Wake(wake)
			return false
		})
	}()
	return file
}

// Wake gives a channel a value, if it has room.
func Wake(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Records hands over the records made so far. Each thread's are in time order.
func (p *Probes) Records(visit func(Record)) {
	const size = int(unsafe.Sizeof(probesRecord{}))
	// Counted beforehand, so that a job that outruns the reader cannot keep it here.
	for left := p.ring.AvailableBytes(); left > 0; {
		if err := p.ring.ReadInto(&p.record); errors.Is(err, os.ErrDeadlineExceeded) && p.ring.AvailableBytes() > 0 {
			continue
		} else if err != nil || len(p.record.RawSample) < size {
			return
		}
		left -= len(p.record.RawSample) + unix.BPF_RINGBUF_HDR_SZ
		name, _, _ := bytes.Cut(p.record.RawSample[size:], []byte{0})
		if r := (*probesRecord)(unsafe.Pointer(&p.record.RawSample[0])); r.Kind != uint8(probesRecordKindRECORD_ALARM) {
			visit(Record{
				Time: int64(r.Time), PID: int32(r.Pid), Thread: r.Thread, Kind: Kind(r.Kind), Activity: Activity(r.Activity),
				Handle: r.Handle, Value: r.Value, MarksSpent: int64(r.MarksSpent), Lost: int64(r.RecordsLost), Name: name,
			})
		}
	}
}

// Now reads the probes' clock.
func Now() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return now.Nano()
}
