package probes

import (
	"slices"
	"sync"

	"github.com/gpuprof/gpuprof/bpf"
)

// fakeKernel stands in for eBPF, with one process at a time. Tests fill its queues.
type fakeKernel struct {
	records     []bpf.Record
	calls       []bpf.Calls
	hasSeccomp  bool
	attachError error

	mu       sync.Mutex
	sets     []*fakeLinks
	spent    [64]int64
	sampled  uint64
	window   uint32
	released int
	// inFlight gives the answers to come. The last one stays.
	inFlight []int64
}

func (k *fakeKernel) Follow(int) (probedProcess, error) { return k, nil }
func (k *fakeKernel) CanTimeCalls(int) bool             { return !k.hasSeccomp }
func (k *fakeKernel) Multi() bool                       { return true }
func (k *fakeKernel) Calibrate()                        {}
func (k *fakeKernel) Sweep()                            {}
func (k *fakeKernel) Place(uint64, []bpf.Site) error    { return nil }
func (k *fakeKernel) Lost() (records, calls int64)      { return 0, 0 }
func (k *fakeKernel) AnchorAt(uint64)                   {}
func (k *fakeKernel) Alarm(int64)                       {}
func (k *fakeKernel) Sample(functions uint64)           { k.sampled = functions }
func (k *fakeKernel) Release()                          { k.released++ }
func (k *fakeKernel) Spent(function uint8) int64        { return k.spent[function] }
func (k *fakeKernel) Window(number uint32, _, _ int64)  { k.window = number }

func (k *fakeKernel) Records(visit func(bpf.Record)) {
	for _, r := range k.records {
		visit(r)
	}
	k.records = nil
}

func (k *fakeKernel) Calls(visit func(bpf.Calls)) (through int64, _ error) {
	for _, c := range k.calls {
		visit(c)
	}
	k.calls = nil
	return forever, nil
}

func (k *fakeKernel) InFlight() (n int64) {
	if len(k.inFlight) > 0 {
		n = k.inFlight[0]
	}
	if len(k.inFlight) > 1 {
		k.inFlight = k.inFlight[1:]
	}
	return n
}

func (k *fakeKernel) Links(string) bpf.SetLinks {
	k.sets = append(k.sets, &fakeLinks{kernel: k})
	return k.sets[len(k.sets)-1].Set
}

// probes reports whether a function, or with 0 any site that is not counted, has a probe on it.
func (k *fakeKernel) probes(function uint8) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.ContainsFunc(k.sets, func(l *fakeLinks) bool {
		return slices.ContainsFunc(l.sites, func(s bpf.Site) bool { return s.Function == function })
	})
}

type fakeLinks struct {
	kernel *fakeKernel
	sites  []bpf.Site
}

func (l *fakeLinks) Set(sites []bpf.Site) (<-chan struct{}, error) {
	l.kernel.mu.Lock()
	defer l.kernel.mu.Unlock()
	l.sites = sites
	gone := make(chan struct{})
	close(gone)
	return gone, l.kernel.attachError
}
