package marks

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

func (m *sharedMemory) store(sequence uint64, at int64, text uint32) {
	s := &m.slots[sequence%slots]
	s.time.Store(at)
	s.thread.Store(uint32(os.Getpid()))
	s.text.Store(text)
	s.sequence.Store(sequence)
}

func memory(t *testing.T, name string, size uintptr, seals int) int64 {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err == nil {
		err = unix.Ftruncate(fd, int64(size))
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Close(fd) })
	return int64(fd)
}

const ringBytes = unsafe.Sizeof(sharedMemory{})

func TestEveryMarkIsTakenOnceInOrderOrCountedLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := &ring{sharedMemory: &sharedMemory{}, next: 1}
		var written, accounted uint64
		for _, burst := range rapid.SliceOfN(rapid.SampledFrom([]uint64{0, 1, 7, slots - 1, slots, slots + 1, 2*slots + 5}), 1, 3).Draw(t, "bursts") {
			for range burst {
				written++
				r.store(written, int64(written), 1)
			}
			marks := r.take(nil, 0)
			for _, mark := range marks {
				if accounted += mark.lost + 1; mark.time != int64(accounted) {
					t.Fatalf("mark %d came as number %d", mark.time, accounted)
				}
			}
			if accounted != written || len(marks) != int(min(burst, slots)) {
				t.Fatalf("%d of %d are accounted for, and %d of the last %d taken", accounted, written, len(marks), burst)
			}
		}
	})
}

func TestASlotThatIsNeverFilledHoldsTheRestUpOnlyForAWhile(t *testing.T) {
	r := &ring{sharedMemory: &sharedMemory{}, next: 1}
	r.store(2, 100, 1)
	if marks := r.take(nil, 100); len(marks) != 0 {
		t.Errorf("it did not wait: %+v", marks)
	}
	if marks := r.take(nil, 101); len(marks) != 1 || marks[0].lost != 1 {
		t.Errorf("got %+v", marks)
	}
}

func TestOnlyMemoryThatCannotShrinkIsMapped(t *testing.T) {
	for name, descriptor := range map[string]int64{
		"unsealed": memory(t, "gpuprof-marks", ringBytes, 0), "short": memory(t, "gpuprof-marks", 4096, unix.F_SEAL_SHRINK),
		"the job's own": memory(t, "weights", ringBytes, unix.F_SEAL_SHRINK), "a device": 0, "closed": 999,
	} {
		if _, err := openRing(int32(os.Getpid()), descriptor); err == nil {
			t.Errorf("it mapped memory that is %s", name)
		}
	}
}

// ringRig has this process offer a ring.
func ringRig(t *testing.T) (*rig, *sharedMemory) {
	r, pid := newRig(t, t.TempDir()), int32(os.Getpid())
	r.Change(tree.Change{Kind: tree.Forked, PID: pid})
	r.send(fmt.Sprintf("1 %d ring %d\n", pid, memory(t, "gpuprof-marks", ringBytes, unix.F_SEAL_SHRINK)))
	return r, r.processes[pid].ring.sharedMemory
}

func TestAWaitMayBeginInThePipeAndEndInTheRing(t *testing.T) {
	r, shared := ringRig(t)
	copy(shared.texts[1][:], "end checkpoint")
	shared.store(1, 30, 1)
	r.send(fmt.Sprintf("10 %d begin checkpoint\n", os.Getpid()))
	r.Close()
	if !slices.ContainsFunc(r.events, func(e event.Event) bool { return e.Kind == event.Blocked && e.Duration == 20 }) {
		t.Errorf("got %+v", r.events)
	}
}

func TestANativeWaitHasItsLengthAndNoCost(t *testing.T) {
	r, shared := ringRig(t)
	copy(shared.texts[1][:], "waited")
	shared.slots[1].value.Store(20)
	shared.store(1, 30, 1|nativeFlag)
	r.send("")
	r.Close()
	want := event.Event{Time: 30, PID: int32(os.Getpid()), Kind: event.Blocked, Activity: event.GPUWait, Declared: true, Duration: 20}
	if !slices.Contains(r.events, want) {
		t.Errorf("got %+v", r.events)
	}
}

func FuzzRing(f *testing.F) {
	f.Add([]byte("open mine"), uint64(1), int64(900), uint32(1), int64(5))
	f.Add([]byte("ring 3"), uint64(slots+1), int64(-1), uint32(1<<31), int64(-1<<63))
	f.Add([]byte("cost 5"), uint64(1<<64-slots+1), int64(1<<63-1), uint32(1), int64(1<<63-1))
	f.Add([]byte("reading gpu_lag_ns"), uint64(1), int64(1<<63-1), uint32(1), int64(1<<53-1))
	f.Add([]byte("reading gpu_lag_ns"), uint64(1), int64(-1<<63), uint32(1), int64(7))
	f.Add([]byte("end_replay"), uint64(1), int64(900), uint32(1|timedFlag), int64(-1))
	f.Add([]byte("waited"), uint64(1), int64(900), uint32(1|nativeFlag), int64(1<<63-1))
	f.Fuzz(func(t *testing.T, text []byte, sequence uint64, at int64, number uint32, figure int64) {
		r, shared := ringRig(t)
		copy(shared.texts[1][:], text)
		shared.slots[sequence%slots].about.Store(at)
		shared.slots[sequence%slots].value.Store(figure)
		shared.store(sequence, at, number)
		shared.costNS.Store(figure)
		shared.costSamples.Store(at)
		shared.rangesSkipped.Store(figure)
		r.send("")
		r.Close()
		for _, e := range r.events {
			if e.Kind == event.Reading && (e.Value < 0 || e.Time < 0) {
				t.Errorf("%+v", e)
			}
			if e.Time > r.now+inTransit || e.Duration < 0 || e.CostNS < 0 || e.CostNS > 2e9 || len(e.Name) > event.MaxNameBytes {
				t.Errorf("%+v", e)
			}
		}
		if r.status.Overwritten < 0 || r.status.RangesSkipped < 0 {
			t.Errorf("%+v", r.status)
		}
	})
}

func TestTheProbesMarksCountOnlyWhereTheHookIsNot(t *testing.T) {
	r := newRig(t, t.TempDir())
	r.send("20 P anchor 4096\n20 P hooked\n")
	r.Change(tree.Change{Kind: tree.Forked, PID: absent + 1, Parent: absent, Time: 25})
	r.Change(tree.Change{Kind: tree.Executed, PID: absent, Time: 40})
	for _, at := range []int64{10, 30, 50} {
		r.job.Events.Add(event.Event{Kind: event.Begin, PID: absent, Time: at, Fallback: true})
		r.job.Events.Add(event.Event{Kind: event.Begin, PID: absent + 1, Time: at + 1, Fallback: true})
	}
	if parent, child := r.job.Hooks[absent], r.job.Hooks[absent+1]; parent.MarksTorch || !child.MarksTorch || child.Anchor != 4096 {
		t.Errorf("the parent has %+v, and its child %+v", parent, child)
	}
	r.Close()
	var kept []int64
	for _, e := range r.events {
		if e.Kind == event.Begin {
			kept = append(kept, e.Time)
		}
	}
	if want := []int64{10, 11, 50}; !slices.Equal(kept, want) {
		t.Errorf("kept those at %v, want %v", kept, want)
	}
}

func TestAnEarlierMarkInTheRingDoesNotEndAWaitInThePipe(t *testing.T) {
	r, shared := ringRig(t)
	copy(shared.texts[1][:], "begin backward")
	shared.store(1, 5, 1)
	r.send(fmt.Sprintf("10 %d begin comm\n", os.Getpid()))
	r.send(fmt.Sprintf("30 %d end comm\n", os.Getpid()))
	if r.Close(); r.status.Unpaired != 0 || r.events[len(r.events)-1].Duration != 20 {
		t.Errorf("got %+v with %+v", r.events, r.status)
	}
}
