package tracertest

import (
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// PCIDevice is a device of a stand-in machine.
type PCIDevice struct {
	// Route is its path below /sys/devices, such as pci0000:00/0000:00:01.0/0000:01:00.0.
	Route string
	// IDs are its class, vendor and device, such as "030200 10de 2330".
	IDs      string
	NUMANode int
	// Interface is its name below /sys/class, if it has one, such as net/eth0 or
	// infiniband/mlx5_0. The second kind has one active port.
	Interface string
}

// Machine builds a root directory with these devices under sys, and then these files.
func Machine(t testing.TB, files map[string]string, devices ...PCIDevice) (root string) {
	t.Helper()
	root = t.TempDir()
	place := func(name string) string {
		check(t, os.MkdirAll(filepath.Join(root, path.Dir(name)), 0o755))
		return filepath.Join(root, name)
	}
	write := func(name, content string) { check(t, os.WriteFile(place(name), []byte(content+"\n"), 0o644)) }
	link := func(name, target string) {
		toSys := strings.Repeat("../", strings.Count(name, "/")-1)
		check(t, os.Symlink(toSys+strings.TrimPrefix(target, "sys/"), place(name)))
	}
	for _, d := range devices {
		dir := "sys/devices/" + d.Route
		for i, id := range strings.Fields(d.IDs) {
			write(dir+"/"+[]string{"class", "vendor", "device"}[i], "0x"+id)
		}
		write(dir+"/numa_node", strconv.Itoa(d.NUMANode))
		link("sys/bus/pci/devices/"+path.Base(dir), dir)
		if d.Interface == "" {
			continue
		}
		link(dir+"/"+d.Interface+"/device", dir)
		link("sys/class/"+d.Interface, dir+"/"+d.Interface)
		if path.Dir(d.Interface) == "infiniband" {
			port := "sys/class/" + d.Interface + "/ports/1/"
			write(port+"link_layer", "InfiniBand")
			write(port+"state", "4: ACTIVE")
			write(port+"rate", "400 Gb/sec (4X NDR)")
			write(port+"counters/port_rcv_data", "1")
			write(port+"counters/port_xmit_data", "1")
		}
	}
	for name, content := range files {
		write(name, content)
	}
	return root
}
