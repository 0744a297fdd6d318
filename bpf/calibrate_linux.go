package bpf

// #include "stubs_linux.h"
import "C"

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/median"
)

const (
	ownBinary     = "/proc/self/exe"
	callsPerRound = 16
	firstRounds   = 9
	keptRounds    = 31
)

var errThreadMissed = errors.New("a probe on a process missed one of its threads")

// calibration times the real programs on stubs in this process.
type calibration struct {
	self   *Process
	base   uint64
	stubs  []Site
	rounds []round
}

// round has the cost of a hit on each stub, the latency measured on it, and how long the entry program took.
type round struct {
	cost, latency [C.STUB_COUNT]float64
	gauge, lookup float64
}

func (p *Probes) startCalibration() (err error) {
	if p.base, err = loadBase(uintptr(C.stub_address(0))); err != nil {
		return err
	}
	for stub, role := range [C.STUB_COUNT]Role{Call, Call, RangeClose, RangeClose} {
		p.stubs = append(p.stubs, Site{Offset: uint64(C.stub_address(C.int(stub))) - p.base, Stepped: stub%2 == 1, Role: role})
	}
	sites := slices.Clone(p.stubs)
	for i := range sites[:2] { // The calls.
		sites[i].Function = 1
		if !p.CanTimeCalls(os.Getpid()) {
			sites[i].Role = RangeClose
		}
	}
	if p.self, err = p.probeStubs(os.Getpid(), sites); err != nil {
		return err
	}
	// Before about Linux 6.10, a multi link's pid filter let only one thread through.
	p.settings.Entry = [2]uint64{1, 1}
	C.stub_call_on_thread(2)
	if p.self.Spent(0) == 0 {
		return errThreadMissed
	}
	for range firstRounds {
		p.Calibrate()
	}
	return nil
}

func (p *Probes) probeStubs(pid int, sites []Site) (*Process, error) {
	process, err := p.Follow(pid)
	if err != nil {
		return nil, err
	}
	if err = process.Place(p.base, sites); err == nil {
		_, err = process.Links(ownBinary)(sites)
	}
	if err != nil {
		process.Release()
		return nil, err
	}
	return process, nil
}

// loadBase is what to take from an address in this program to get its file offset.
func loadBase(address uintptr) (uint64, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	mappings, err := self.ProcMaps()
	for _, m := range mappings {
		if m.StartAddr <= address && address < m.EndAddr {
			return uint64(m.StartAddr) - uint64(m.Offset), nil
		}
	}
	return 0, cmp.Or(err, fmt.Errorf("no mapping holds %#x", address))
}

// Calibrate times the probes once more, in about a third of a millisecond.
// Costs are medians of the latest rounds, so they follow the machine's load.
// The calls show up in Calls, under this process's id.
func (p *Probes) Calibrate() {
	var next round
	for stub := range next.cost {
		var sums [3]C.int64_t // Of LastLatency, and of LastGauge and LastLookup, which follow it.
		took := C.stub_time(C.int(stub), callsPerRound, (*C.uint64_t)(&p.self.shared.LastLatency), &sums[0])
		next.cost[stub], next.latency[stub] = float64(took)/callsPerRound, float64(sums[0])/callsPerRound
		if stub == 0 {
			// It is 0 where calls cannot be timed.
			next.gauge = max(float64(sums[1])/callsPerRound, 1)
			next.lookup = float64(sums[2]) / callsPerRound
		}
	}
	p.rounds = append(p.rounds[max(len(p.rounds)-keptRounds+1, 0):], next)
	gauge := median.High(lo.Map(p.rounds, func(r round, _ int) float64 { return r.gauge }))
	atomic.StoreUint64(&p.settings.Gauge, uint64(gauge))
	set := func(setting *uint64, measure func(round) float64) {
		inGauges := lo.Map(p.rounds, func(r round, _ int) float64 { return measure(r) / r.gauge })
		atomic.StoreUint64(setting, uint64(gauge*median.High(inGauges)))
	}
	set(&p.settings.Lookup, func(r round) float64 { return r.lookup })
	for stepped := range 2 {
		set(&p.settings.Pair[stepped], func(r round) float64 { return r.cost[stepped] })
		set(&p.settings.Inside[stepped], func(r round) float64 { return r.latency[stepped] })
		set(&p.settings.Entry[stepped], func(r round) float64 { return r.cost[2+stepped] })
	}
}

// CanTimeCalls reports whether return probes are safe in a process. From Linux
// 6.11 they make a system call, and until that was exempted a seccomp filter
// such as Docker's refused it and so killed the process.
func (p *Probes) CanTimeCalls(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	isUnfiltered := bytes.Contains(status, []byte("\nSeccomp:\t0")) || !bytes.Contains(status, []byte("\nSeccomp:"))
	return err == nil && isUnfiltered || p.returnsUnderSeccomp()
}

// survivesSeccomp tries it on a child made for the purpose.
func (p *Probes) survivesSeccomp() bool {
	var gate [2]int
	if unix.Pipe2(gate[:], unix.O_CLOEXEC) != nil {
		return false
	}
	pid := int(C.stub_fork_filtered(C.int(gate[0]), C.int(gate[1])))
	_ = unix.Close(gate[0])
	if pid < 0 {
		_ = unix.Close(gate[1])
		return false
	}
	child, err := p.probeStubs(pid, p.stubs[:1])
	if err == nil {
		defer child.Release()
		_, _ = unix.Write(gate[1], []byte{0})
	}
	_ = unix.Close(gate[1])
	var status syscall.WaitStatus
	_, err = syscall.Wait4(pid, &status, 0, nil)
	return err == nil && status.Exited() && status.ExitStatus() == 0
}
