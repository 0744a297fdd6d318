//go:build linux

package hardware

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// NVIDIA is the Vendor of the cards that gpuprof can profile.
const NVIDIA = "NVIDIA"

const pciDir = "sys/bus/pci/devices"

var vendors = map[string]string{
	"10de": NVIDIA, "1002": "AMD", "1022": "AMD", "8086": "Intel", "1da3": "Habana", "19e5": "Huawei",
	"1d0f": "Amazon", "17cb": "Qualcomm", "1d95": "Graphcore", "1e52": "Tenstorrent", "10ee": "Xilinx",
}

var pciIDFiles = []string{"usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids", "usr/share/pci.ids"}

// accelerators reads only ids that the kernel keeps in memory. The sysfs package
// also reads each device's link speed, which wakes one that is asleep.
func (t tree) accelerators() (cards []trace.Accelerator) {
	nics, names := sync.OnceValue(t.nics), sync.OnceValue(t.pciIDs)
	for _, address := range t.list(pciDir) {
		id := func(file string) string { return strings.TrimPrefix(t.text(pciDir, address, file), "0x") }
		// A device with a physfn is a virtual slice of one that is listed.
		if !isAccelerator(id) || t.exists(pciDir, address, "physfn") {
			continue
		}
		vendor, device := id("vendor"), id("device")
		vendorName, deviceName := lookUp(names(), vendor, device)
		at := t.place(pciDir, address)
		cards = append(cards, trace.Accelerator{
			Vendor: cmp.Or(vendors[vendor], vendorName, vendor), Name: new(cmp.Or(deviceName, "device "+vendor+":"+device)),
			PCIAddress: &address, NUMANode: at.numaNode, NearestNIC: nearest(at, nics()),
		})
	}
	return cards
}

// isAccelerator goes by PCI class. An NVSwitch has that of a bridge.
func isAccelerator(id func(file string) string) bool {
	switch class := id("class"); {
	case strings.HasPrefix(class, "12"): // Processing accelerator.
		return true
	case strings.HasPrefix(class, "0302"): // 3D controller. Microsoft's is WSL's window on the host's card.
		return id("vendor") != "1414"
	case strings.HasPrefix(class, "03"): // Display. Other makers' are consoles, as is ATI's ES1000.
		return slices.Contains([]string{"10de", "1002", "8086"}, id("vendor")) && id("vendor")+id("device") != "1002515e"
	}
	return false
}

func (t tree) pciIDs() []byte {
	for _, path := range pciIDFiles {
		if content, err := os.ReadFile(t.path(path)); err == nil {
			return content
		}
	}
	return nil
}

// lookUp searches pci.ids, where a vendor's line is followed by an indented one for each device.
func lookUp(ids []byte, vendor, device string) (vendorName, deviceName string) {
	_, section, _ := bytes.Cut(ids, []byte("\n"+vendor+"  "))
	first, section, _ := bytes.Cut(section, []byte("\n"))
	for line := range bytes.Lines(section) {
		if name, found := bytes.CutPrefix(line, []byte("\t"+device+"  ")); found {
			return string(first), string(bytes.TrimSpace(name))
		}
		if !bytes.ContainsAny(line[:1], "\t#\n") {
			break
		}
	}
	return string(first), ""
}
