package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/cilium/ebpf/rlimit"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"
)

// hostPIDNamespace is the fixed inode number of the initial pid namespace.
const hostPIDNamespace = 0xEFFFFFFC

// Probes is the loaded programs and their maps.
type Probes struct {
	objects probesObjects
	multi   bool
	// settings and slots are shared with the kernel.
	settings  *probesSettings
	slots     []probesProcess
	freeSlots []uint16
	followed  uint64
	// generations has those of the slots in use. hasFreedSlots says that one was freed since the last Sweep.
	generations   map[uint16]uint64
	hasFreedSlots bool

	ring   *ringbuf.Reader
	urgent *os.File
	record ringbuf.Record
	// switched is when the probes last changed tables.
	switched int64

	calibration
	returnsUnderSeccomp func() bool
	detaching           sync.WaitGroup
	releasing           chan struct{}
	// changing counts the calls to a SetLinks that are still attaching or detaching.
	changing atomic.Int32
}

// Load loads the probes, and proves on this process that they fire. The error
// wraps os.ErrPermission if privilege is what is missing. wake gets a value,
// if it has room, when Records should be called without delay.
func Load(wake chan<- struct{}) (*Probes, error) {
	if runtime.GOARCH != "amd64" {
		// On arm64, single-stepping has been seen to resume a job at a wrong address.
		return nil, fmt.Errorf("uprobes are known to be safe only on x86-64, and this is %s", runtime.GOARCH)
	}
	_ = rlimit.RemoveMemlock() // Needed only before Linux 5.11, and some sandboxes refuse it.
	multi := features.HaveBPFLinkUprobeMulti() == nil
	p, err := load(multi, wake)
	if multi && errors.Is(err, errThreadMissed) {
		p, err = load(false, wake)
	}
	if errors.Is(err, os.ErrPermission) && !errors.As(err, new(*ebpf.VerifierError)) {
		// The library's own message blames the memlock limit.
		return nil, fmt.Errorf("eBPF: %w", syscall.EPERM)
	}
	return p, err
}

func load(multi bool, wake chan<- struct{}) (*Probes, error) {
	spec, err := loadProbes()
	if err != nil {
		return nil, err
	}
	var namespace unix.Stat_t
	if unix.Stat("/proc/self/ns/pid", &namespace) == nil && namespace.Ino != hostPIDNamespace {
		if err := spec.Variables[probesVarPidNamespace].Set(uint32(namespace.Ino)); err != nil {
			return nil, err
		}
	}
	if multi {
		for _, program := range spec.Programs {
			program.AttachType = ebpf.AttachTraceUprobeMulti
		}
	}
	p := &Probes{multi: multi, generations: map[uint16]uint64{}}
	p.releasing = make(chan struct{}, lo.Ternary(multi, 16, 1))
	if err := spec.LoadAndAssign(&p.objects, &ebpf.CollectionOptions{Cache: btf.NewCache()}); err != nil {
		return nil, err
	}
	if err := p.start(wake); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Probes) start(wake chan<- struct{}) error {
	slots, noSlots := mapShared[probesProcess](p.objects.Processes)
	settings, noSettings := mapShared[probesSettings](p.objects.Settings)
	if err := cmp.Or(noSlots, noSettings, p.openRing(wake)); err != nil {
		return err
	}
	p.settings, p.slots, p.freeSlots = &settings[0], slots, lo.RangeFrom(uint16(0), len(slots))
	p.returnsUnderSeccomp = sync.OnceValue(p.survivesSeccomp)
	return p.startCalibration()
}

// mapShared never unmaps, since a goroutine that is detaching may still look.
func mapShared[T any](m *ebpf.Map) ([]T, error) {
	memory, err := unix.Mmap(m.FD(), 0, int(m.MaxEntries()*m.ValueSize()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v: %w", m, err)
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), m.MaxEntries()), nil
}

// Multi reports whether probes are attached by uprobe-multi links. If not, each
// is a perf event, and takes about a tenth of a second to detach.
func (p *Probes) Multi() bool { return p.multi }

// Close unloads the probes, once every Process has been released. It waits for
// them all to detach.
func (p *Probes) Close() {
	if p.self != nil {
		p.self.Release()
	}
	p.detaching.Wait()
	if p.ring != nil {
		_ = p.ring.Close()
	}
	_ = p.urgent.Close()
	_ = p.objects.Close()
}
