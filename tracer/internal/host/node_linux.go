package host

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file reads the figures that Linux keeps only for a whole node or a
// whole network namespace.

// nodeWatcher follows a node's load, memory and I/O stalls. It is not safe for concurrent use.
type nodeWatcher struct {
	load, memory, pressure *kernelFile
	stalled                runningTotal
}

// watchNode starts counting from now.
func watchNode(proc string) *nodeWatcher {
	w := &nodeWatcher{
		load: keptFile(proc + "/loadavg"), memory: keptFile(proc + "/meminfo"), pressure: keptFile(proc + "/pressure/io"),
	}
	w.Sample(&trace.Host{})
	return w
}

// Sample fills in the node's columns.
func (w *nodeWatcher) Sample(row *trace.Host) {
	first, _, _ := strings.Cut(w.load.Text(), " ")
	if load, err := strconv.ParseFloat(first, 64); err == nil {
		row.Load1 = &load
	}
	// In whole MiB, since the lower digits are noise that does not compress.
	memory := w.memory.Text()
	if kib := numberAfter(memory, "MemAvailable:"); kib != nil {
		row.NodeMemoryAvailableBytes = new(*kib >> 10 << 20)
	}
	if kib := numberAfter(memory, "Shmem:"); kib != nil {
		row.NodeShmemBytes = new(*kib >> 10 << 20)
	}
	some, _, _ := strings.Cut(w.pressure.Text(), "\n")
	_, micros, _ := strings.Cut(some, "total=")
	row.NodeIOStallNS = times(w.stalled.Advance(parseInt(micros)), 1000)
}

// Close releases the files.
func (w *nodeWatcher) Close() {
	w.load.Close()
	w.memory.Close()
	w.pressure.Close()
}

// nodeCPU gives the share of all CPUs' time that was not idle since its last call. Reading it is costly
// on a large node, where the kernel adds up every interrupt on every CPU to make the file.
func nodeCPU(proc string) sensor {
	var busyTotal, idleTotal runningTotal
	return func(time.Time) (*float64, error) {
		// The guest times that follow these are part of user and nice.
		const columns = "cpu %d %d %d %d %d %d %d %d"
		var user, nice, system, idle, iowait, irq, softirq, steal int64
		_, err := fmt.Sscanf(readText(proc+"/stat"), columns, &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal)
		if err != nil {
			return nil, nil
		}
		busy, rest := busyTotal.Advance(new(user+nice+system+irq+softirq+steal)), idleTotal.Advance(new(idle+iowait))
		if busy == nil || rest == nil || *busy+*rest == 0 {
			return nil, nil
		}
		return tenths(100 * float64(*busy) / float64(*busy+*rest)), nil
	}
}

// role is an interface's place in the path of a packet.
type role int

const (
	// inner is loopback, or a bond, bridge or VLAN, whose traffic is also another's.
	inner role = iota
	// virtual is a container's way out, or a host's way into a container.
	virtual
	hardware
)

// networkWatcher follows the traffic into and out of a network namespace. It is not
// safe for concurrent use.
type networkWatcher struct {
	sys        string
	namespace  *int64
	file       *os.File
	interfaces map[string]*link
}

type link struct {
	role   role
	rx, tx runningTotal
}

// watchNetwork starts counting in a process's namespace. The open file outlives the process.
func watchNetwork(proc, sys string, pid int32) *networkWatcher {
	dir := fmt.Sprintf("%s/%d", proc, pid)
	n := &networkWatcher{sys: sys}
	n.file, _ = os.Open(dir + "/net/dev") // A nil one reads as empty.
	name, _ := os.Readlink(dir + "/ns/net")
	n.namespace = parseInt(strings.Trim(name, "net:[]"))
	n.Sample(&trace.Host{})
	return n
}

// Sample fills in the network's columns: the sum over the hardware interfaces
// or, where there are none, the virtual ones.
func (n *networkWatcher) Sample(row *trace.Host) {
	table, _ := readTable(n.file)
	listed := make(map[string]*link, len(n.interfaces))
	var rx, tx [hardware + 1]*int64
	outermost := virtual
	for line := range strings.Lines(string(table)) {
		name, numbers, _ := strings.Cut(strings.TrimSpace(line), ":")
		var words [9]string
		if !splitWords(numbers, words[:]) {
			continue
		}
		l := n.interfaces[name]
		if l == nil {
			l = &link{role: n.roleOf(name)}
		}
		listed[name], outermost = l, max(outermost, l.role)
		rx[l.role] = plus(rx[l.role], l.rx.Advance(parseInt(words[0])))
		tx[l.role] = plus(tx[l.role], l.tx.Advance(parseInt(words[8])))
	}
	n.interfaces = listed
	row.NetworkNamespace, row.NetworkRXBytes, row.NetworkTXBytes = n.namespace, rx[outermost], tx[outermost]
}

func (n *networkWatcher) roleOf(name string) role {
	if name == "lo" {
		return inner
	}
	found := virtual
	entries, _ := os.ReadDir(n.sys + "/class/net/" + name)
	for _, entry := range entries {
		switch {
		case strings.HasPrefix(entry.Name(), "lower_"):
			return inner
		case entry.Name() == "device":
			found = hardware
		}
	}
	return found
}

// Close releases the file.
func (n *networkWatcher) Close() { _ = n.file.Close() }
