//go:build linux

// Package hardware takes a node's inventory from its files. It opens no device,
// and reads only what the kernel answers without waking a card.
package hardware

import (
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Node is what the files say, before NVML has been heard.
type Node struct{ known trace.Hardware }

// Read reads proc, sys, etc, dev and usr under root, which is "/" outside tests,
// and the free space in dir. What takes longer than the timeout is left null.
func Read(root, dir string, timeout time.Duration) Node {
	files := tree(root)
	system := host.Begin(timeout, files.osName)
	processors := host.Begin(timeout, files.processors)
	memory := host.Begin(timeout, files.memoryBytes)
	disk := host.Begin(timeout, func() *int64 { return freeBytes(dir) })
	ports := host.Begin(timeout, files.ports)
	imex := host.Begin(timeout, files.imex)
	cards := host.Begin(timeout, files.accelerators)

	h, _ := processors()
	var uname unix.Utsname
	_ = unix.Uname(&uname)
	h.Kernel, h.Arch, h.CPUs = unix.ByteSliceToString(uname.Release[:]), runtime.GOARCH, runtime.NumCPU()
	h.OS, _ = system()
	h.MemoryBytes, _ = memory()
	h.FreeDiskBytes, _ = disk()
	h.Ports, _ = ports()
	h.IMEX, _ = imex()
	h.Accelerators, _ = cards()
	return Node{h}
}

// With joins the node to what NVML has said, which may be nothing yet. NVML's
// cards come first, in its order. It reads no file.
func (n Node) With(nvml gpu.Inventory) trace.Hardware {
	h := n.known
	others := slices.Clone(h.Accelerators)
	h.Driver, h.Accelerators, h.Ports = nvml.Driver, []trace.Accelerator{}, orEmpty(h.Ports)
	unplaced := 0
	for _, card := range nvml.Cards {
		if i := slices.IndexFunc(others, func(other trace.Accelerator) bool {
			return card.PCIAddress != nil && *card.PCIAddress == *other.PCIAddress
		}); i >= 0 {
			card.NUMANode, card.NearestNIC = others[i].NUMANode, others[i].NearestNIC
			if card.Name == nil {
				card.Name = others[i].Name
			}
			others = slices.Delete(others, i, i+1)
		} else {
			unplaced++
		}
		h.Accelerators = append(h.Accelerators, card)
	}
	// A card whose address NVML withholds is on the bus too, and must not count twice.
	foreign := slices.DeleteFunc(slices.Clone(others), func(card trace.Accelerator) bool { return card.Vendor == NVIDIA })
	if len(others)-len(foreign) <= unplaced {
		others = foreign
	}
	h.Accelerators = append(h.Accelerators, others...)
	for i := range h.Accelerators {
		card := &h.Accelerators[i]
		card.MIGInstances, card.NVLinks = orEmpty(card.MIGInstances), orEmpty(card.NVLinks)
	}
	return h
}

func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

func (t tree) osName() *string {
	for _, path := range []string{"etc/os-release", "usr/lib/os-release"} {
		if name := t.setting(path, "PRETTY_NAME"); name != "" {
			return &name
		}
	}
	return nil
}

func (t tree) memoryBytes() *int64 {
	proc, err := procfs.NewFS(t.path("proc"))
	if err != nil {
		return nil
	}
	memory, err := proc.Meminfo()
	if err != nil || memory.MemTotalBytes == nil {
		return nil
	}
	return new(int64(*memory.MemTotalBytes))
}

// freeBytes goes by the nearest parent of a directory that is yet to be made.
func freeBytes(dir string) *int64 {
	var stat unix.Statfs_t
	switch err := unix.Statfs(dir, &stat); {
	case err == unix.ENOENT && filepath.Dir(dir) != dir:
		return freeBytes(filepath.Dir(dir))
	case err != nil || stat.Blocks == 0: // Some file systems keep no count.
		return nil
	}
	return new(int64(stat.Bavail) * int64(stat.Frsize))
}
