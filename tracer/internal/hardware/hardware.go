//go:build linux

// Package hardware takes a node's inventory from its files. It opens no device,
// and reads only what the kernel answers without waking a card.
package hardware

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	others := h.Accelerators
	h.Driver, h.Accelerators, h.Ports = nvml.Driver, orEmpty(nvml.Cards), orEmpty(h.Ports)
	unplaced := 0
	for i := range h.Accelerators {
		card := &h.Accelerators[i]
		isIt := func(other trace.Accelerator, _ int) bool { return ptr.Equal(card.PCIAddress, other.PCIAddress) }
		var onBus []trace.Accelerator
		if onBus, others = lo.FilterReject(others, isIt); len(onBus) == 0 {
			unplaced++
			continue
		}
		card.NUMANode, card.NearestNIC = onBus[0].NUMANode, onBus[0].NearestNIC
		card.Name = cmp.Or(card.Name, onBus[0].Name)
	}
	// A card whose address NVML withholds is on the bus too, and must not count twice.
	foreign := lo.Reject(others, func(card trace.Accelerator, _ int) bool { return card.Vendor == NVIDIA })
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
	const key = "PRETTY_NAME"
	return lo.EmptyableToPtr(cmp.Or(t.setting("etc/os-release", key), t.setting("usr/lib/os-release", key)))
}

func (t tree) memoryBytes() *int64 {
	var kib int64
	_, _ = fmt.Sscanf(t.text("proc/meminfo"), "MemTotal: %d", &kib)
	return lo.EmptyableToPtr(kib << 10)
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

// tree is the root of a file system. What is missing or unreadable reads as empty.
type tree string

func (t tree) path(parts ...string) string { return filepath.Join(string(t), filepath.Join(parts...)) }

func (t tree) text(parts ...string) string {
	content, _ := os.ReadFile(t.path(parts...))
	return strings.TrimSpace(string(content))
}

func (t tree) exists(parts ...string) bool {
	_, err := os.Lstat(t.path(parts...))
	return err == nil
}

// list puts mlx5_2 before mlx5_10.
func (t tree) list(parts ...string) []string {
	entries, _ := os.ReadDir(t.path(parts...))
	names := lo.Map(entries, func(entry os.DirEntry, _ int) string { return entry.Name() })
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	return names
}

// setting reads a file of KEY=value lines.
func (t tree) setting(path, key string) string {
	for line := range strings.Lines(t.text(path)) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == key {
			return strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	return ""
}

// numaNode is nil for the kernel's -1.
func (t tree) numaNode(device ...string) *int {
	node, err := strconv.Atoi(t.text(filepath.Join(device...), "numa_node"))
	if err != nil || node < 0 {
		return nil
	}
	return &node
}
