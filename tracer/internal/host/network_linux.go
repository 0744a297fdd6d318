package host

import (
	"fmt"
	"os"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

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
	file       *kernelFile
	interfaces map[string]*link
}

type link struct {
	role   role
	rx, tx runningTotal
}

// watchNetwork starts counting in a process's namespace. The open file outlives the process.
func watchNetwork(proc, sys string, pid int32) *networkWatcher {
	dir := fmt.Sprintf("%s/%d", proc, pid)
	n := &networkWatcher{sys: sys, file: keptFile(dir + "/net/dev")}
	name, _ := os.Readlink(dir + "/ns/net")
	n.namespace = parseInt(strings.Trim(name, "net:[]"))
	n.Sample(&trace.Host{})
	return n
}

// Sample fills in the network's columns: the sum over the hardware interfaces
// or, where there are none, the virtual ones.
func (n *networkWatcher) Sample(row *trace.Host) {
	table, _ := n.file.ReadTable()
	listed := make(map[string]*link, len(n.interfaces))
	var rx, tx [hardware + 1]*int64
	outermost := virtual
	for line := range strings.Lines(table) {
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
func (n *networkWatcher) Close() { n.file.Close() }
