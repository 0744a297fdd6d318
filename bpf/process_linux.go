package bpf

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"syscall"
)

// Process is one program's share of the probes' state. An exec needs a new one.
type Process struct {
	probes *Probes
	pid    int
	slot   uint16
	shared *probesProcess
	placed map[probesSiteKey]bool
	links  []*links
}

// Follow prepares to probe a process.
func (p *Probes) Follow(pid int) (*Process, error) {
	if len(p.freeSlots) == 0 {
		return nil, fmt.Errorf("more than %d processes to probe at once", len(p.slots))
	}
	slot := p.freeSlots[0]
	p.freeSlots = p.freeSlots[1:]
	p.followed++
	p.generations[slot] = p.followed
	p.slots[slot] = probesProcess{Generation: p.followed, Alarm: math.MaxUint64}
	return &Process{probes: p, pid: pid, slot: slot, shared: &p.slots[slot], placed: map[probesSiteKey]bool{}}, nil
}

// Place says that the process has sites at their offsets plus base. A probe
// that is attached anywhere else does nothing.
func (p *Process) Place(base uint64, sites []Site) error {
	for _, s := range sites {
		if int(s.Function) >= maxFunctions {
			return fmt.Errorf("a function is numbered %d, and the probes count only up to %d", s.Function, maxFunctions-1)
		}
		key := probesSiteKey{Address: base + s.Offset, Pid: uint32(p.pid)}
		err := p.probes.objects.Sites.Put(&key, &probesSite{
			Slot: p.slot, StackUsed: s.StackUsed, Role: uint8(s.Role), Activity: uint8(s.Activity), Function: s.Function,
			Stepped: flag(s.Stepped), Samplable: flag(s.Samplable), EndsStep: flag(s.EndsStep),
			SizeArg: s.SizeArg, TypeArg: s.TypeArg, HandleArg: s.HandleArg,
		})
		if errors.Is(err, syscall.E2BIG) {
			return errors.New("the table of probed functions is full")
		} else if err != nil {
			return fmt.Errorf("cannot add to the table of probed functions: %w", err)
		}
		p.placed[key] = true
	}
	return nil
}

// Release detaches the process's probes in the background.
func (p *Process) Release() {
	for key := range p.placed {
		_ = p.probes.objects.Sites.Delete(&key)
	}
	for _, l := range p.links {
		p.probes.detaching.Go(l.release)
	}
	delete(p.probes.generations, p.slot)
	p.probes.hasFreedSlots = true
	// The slot goes to the back of the queue, since a probe may still be running on it.
	p.probes.freeSlots = append(p.probes.freeSlots, p.slot)
}

// Spent is the time that probes on a function have taken from the process so far. Any goroutine may call it.
func (p *Process) Spent(function uint8) int64 {
	return int64(atomic.LoadUint64(&p.shared.Spent[function]))
}

// Lost counts the records and the calls that the kernel had no room for.
func (p *Process) Lost() (records, calls int64) {
	return int64(atomic.LoadUint64(&p.shared.RecordsLost)), int64(atomic.LoadUint64(&p.shared.CallsLost))
}

// AnchorAt says where the process keeps the time of its latest mark, if it makes marks itself.
// Calls are then anchored just after that time.
func (p *Process) AnchorAt(address uint64) { atomic.StoreUint64(&p.shared.OwnMark, address) }

// Alarm wakes the recorder, once, when samplable functions that are being
// counted exactly have taken a further ns.
func (p *Process) Alarm(ns int64) {
	atomic.StoreUint64(&p.shared.Alarm, atomic.LoadUint64(&p.shared.SamplableSpent)+uint64(ns))
}

// Sample sets the functions, one bit each, whose calls count only in a window.
func (p *Process) Sample(functions uint64) { atomic.StoreUint64(&p.shared.Sampled, functions) }

// Window counts sampled calls that begin from start up to end, under a number
// that is not 0. Any goroutine may call it.
func (p *Process) Window(number uint32, start, end int64) {
	atomic.StoreUint64(&p.shared.WindowEnd, 0)
	atomic.StoreUint64(&p.shared.Window, uint64(number))
	atomic.StoreUint64(&p.shared.WindowEntries, 0)
	atomic.StoreUint64(&p.shared.WindowReturns, 0)
	atomic.StoreUint64(&p.shared.WindowStart, uint64(start))
	atomic.StoreUint64(&p.shared.WindowEnd, uint64(end))
}

// InFlight counts the latest window's calls that have not returned. Any goroutine may call it.
func (p *Process) InFlight() int64 {
	return int64(atomic.LoadUint64(&p.shared.WindowEntries) - atomic.LoadUint64(&p.shared.WindowReturns))
}
