//go:build linux

package hardware

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	rdmaDir     = "sys/class/infiniband"
	ethernetDir = "sys/class/net"
)

// ports avoids the sysfs package, which reads every counter from the card's firmware.
func (t tree) ports() (ports []trace.RDMAPort) {
	for _, device := range t.list(rdmaDir) {
		for _, name := range t.list(rdmaDir, device, "ports") {
			number, err := strconv.Atoi(name)
			if err != nil {
				continue
			}
			read := func(file string) string { return t.text(rdmaDir, device, "ports", name, file) }
			_, state, _ := strings.Cut(read("state"), ": ")
			port := trace.RDMAPort{
				Device: device, Port: number, LinkLayer: lo.EmptyableToPtr(read("link_layer")),
				State: lo.EmptyableToPtr(state), NUMANode: t.numaNode(rdmaDir, device, "device"),
			}
			// A port that is down still shows a rate, which is only a default.
			rate, _, _ := strings.Cut(read("rate"), " ")
			if gbps, err := strconv.ParseFloat(rate, 64); err == nil && gbps > 0 && state != "DOWN" {
				port.RateGbps = &gbps
			}
			ports = append(ports, port)
		}
	}
	return ports
}

// place is where a device sits.
type place struct {
	name string
	// route goes from a host bridge, through any other bridges, to the device.
	route    []string
	numaNode *int
}

var hop = regexp.MustCompile(`(pci[0-9a-f]{4,}:[0-9a-f]{2})|([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])`)

// place has no route for a device that is not on PCI.
func (t tree) place(dir, name string) place {
	target, _ := os.Readlink(t.path(dir, name))
	at := place{name: name, route: hop.FindAllString(target, -1)}
	if len(at.route) > 0 {
		at.numaNode = t.numaNode(pciDir, at.route[len(at.route)-1])
	}
	return at
}

// nics are the RDMA devices or, failing any, the wired Ethernet ones.
func (t tree) nics() (nics []place) {
	for _, dir := range []string{rdmaDir, ethernetDir} {
		for _, name := range t.list(dir) {
			if at := t.place(dir, name); len(at.route) > 0 && !t.exists(dir, name, "phy80211") {
				nics = append(nics, at)
			}
		}
		if len(nics) > 0 {
			break
		}
	}
	return nics
}

// nearest is nil if the topology prefers none of several, as on a virtual machine's flat bus.
func nearest(card place, nics []place) *string {
	if len(nics) == 0 {
		return nil
	}
	closer := func(a, b place) int { return slices.Compare(distance(card, a), distance(card, b)) }
	best, worst := slices.MinFunc(nics, closer), slices.MaxFunc(nics, closer)
	oneAdapter := !slices.ContainsFunc(nics, func(nic place) bool { return nic.slot() != best.slot() })
	if closer(best, worst) == 0 && sharedHops(card, best) < 2 && !oneAdapter {
		return nil
	}
	return &best.name
}

// slot is the same for all ports of an adapter.
func (p place) slot() string {
	slot, _, _ := strings.Cut(p.route[len(p.route)-1], ".")
	return slot
}

// distance sorts a shared host bridge, by hops, before a shared NUMA node, before the rest.
func distance(a, b place) []int {
	switch shared := sharedHops(a, b); {
	case shared > 1:
		return []int{0, -shared, len(b.route)}
	case a.numaNode != nil && b.numaNode != nil && *a.numaNode != *b.numaNode:
		return []int{3}
	case shared == 1:
		return []int{1, len(b.route)}
	}
	return []int{2}
}

func sharedHops(a, b place) (n int) {
	for n < min(len(a.route), len(b.route)) && a.route[n] == b.route[n] {
		n++
	}
	return n
}

const (
	imexChannels = "dev/nvidia-caps-imex-channels"
	imexConfig   = "etc/nvidia-imex"
)

// imex ignores /proc/devices, where every recent driver registers channels, needed or not.
func (t tree) imex() *trace.IMEX {
	if !t.exists(imexChannels) && !t.exists(imexConfig) {
		return nil
	}
	isOpen := func(name string) bool {
		return strings.HasPrefix(name, "channel") && unix.Access(t.path(imexChannels, name), unix.R_OK) == nil
	}
	isNode := func(line string) bool {
		entry, _, _ := strings.Cut(line, "#")
		return strings.TrimSpace(entry) != ""
	}
	nodesFile := cmp.Or(t.setting(imexConfig+"/config.cfg", "IMEX_NODE_CONFIG_FILE"), imexConfig+"/nodes_config.cfg")
	return &trace.IMEX{
		Running: t.runs("nvidia-imex"), Channels: lo.CountBy(t.list(imexChannels), isOpen),
		Nodes: lo.EmptyableToPtr(lo.CountBy(strings.Split(t.text(nodesFile), "\n"), isNode)),
	}
}

func (t tree) runs(program string) *bool {
	for _, name := range t.list("proc") {
		if '0' <= name[0] && name[0] <= '9' && t.text("proc", name, "comm") == program {
			return new(true)
		}
	}
	// Whoever sees the kernel's threads sees every process.
	if t.text("proc/2/comm") == "kthreadd" {
		return new(false)
	}
	return nil
}
