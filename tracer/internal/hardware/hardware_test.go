//go:build linux

package hardware_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"golang.org/x/sys/unix"
)

type (
	files  = map[string]string
	device = tracertest.PCIDevice
)

const (
	h100 = "030200 10de 2330"
	nic  = "020700 15b3 1021"
)

func read(t *testing.T, files files, devices ...device) hardware.Node {
	return hardware.Read(tracertest.Machine(t, files, devices...), ".", time.Minute)
}

func alone(n hardware.Node) trace.Hardware { return n.With(gpu.Inventory{}) }

func want(t *testing.T, wanted string, values ...any) {
	t.Helper()
	got, err := json.Marshal(values)
	if got := strings.ReplaceAll(string(got), `"`, ""); err != nil || got != "["+wanted+"]" {
		t.Errorf("got  %s (%v)\nwant [%s]", got, err, wanted)
	}
}

func TestTwoSocketsWithHyperthreads(t *testing.T) {
	f := files{
		"usr/lib/os-release": "NAME=Rocky\nPRETTY_NAME=\"Rocky Linux 9.4\"", "proc/meminfo": "MemTotal:       2048 kB",
		"proc/cpuinfo":                  "processor\t: 0\nmodel\t\t: 143\nmodel name\t: Intel(R) Xeon(R)   Platinum 8480C\n",
		"sys/devices/system/cpu/online": "0-6", "sys/devices/system/node/has_cpu": "0,1",
	}
	for cpu := range 7 {
		dir := fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/", cpu)
		f[dir+"thread_siblings_list"] = []string{"0,4", "1,5", "2,6", "3"}[cpu%4]
		f[dir+"core_siblings_list"] = []string{"0-1,4-5", "2-3,6"}[cpu%4/2]
	}
	h := alone(read(t, f))
	want(t, "Rocky Linux 9.4,Intel(R) Xeon(R) Platinum 8480C,2,4,7,2,2097152", h.OS, h.CPUModel, h.Sockets, h.Cores, h.OnlineCPUs, h.NUMANodes, h.MemoryBytes)
}

func TestArmCoresAreNamed(t *testing.T) {
	var cpuinfo string
	for i, part := range []string{"0xd87", "0xd87", "0xd85", "0xfff"} {
		cpuinfo += fmt.Sprintf("processor\t: %d\nCPU implementer\t: 0x41\nCPU part\t: %s\n\n", i, part)
	}
	want(t, "Cortex-A725 + Cortex-X925 + Arm implementer 0x41 part 0xfff", alone(read(t, files{"proc/cpuinfo": cpuinfo})).CPUModel)
}

func TestWhatIsMissingOrGarbledIsNull(t *testing.T) {
	for _, f := range []files{nil, {"proc/meminfo": "MemTotal: lots", "proc/cpuinfo": "\x00", "sys/devices/system/cpu/online": "0-99999999999"}} {
		h := alone(read(t, f))
		want(t, "null,null,null,null,null,null,null,null,[],[]",
			h.OS, h.CPUModel, h.Sockets, h.Cores, h.OnlineCPUs, h.NUMANodes, h.MemoryBytes, h.IMEX, h.Accelerators, h.Ports)
	}
}

func TestAStalledFileCostsOnlyItsOwnFigure(t *testing.T) {
	root := tracertest.Machine(t, files{"etc/hostname": "", "proc/meminfo": "MemTotal: 1 kB"})
	fifo := filepath.Join(root, "etc/os-release")
	if err := unix.Mkfifo(fifo, 0o644); err != nil {
		t.Fatal(err)
	}
	h := alone(hardware.Read(root, filepath.Join(root, "not/made/yet"), 2*time.Second))
	want(t, "null,1024,true", h.OS, h.MemoryBytes, h.FreeDiskBytes != nil)
	_ = os.WriteFile(fifo, nil, 0) // Lets the reader go.
}

func TestOnlyAcceleratorsAreListed(t *testing.T) {
	var devices []device
	for i, ids := range []string{
		h100, "030000 10de 2684", "038000 1002 740f", "120000 1002 74a1", "120000 1da3 1020", "038000 8086 0bd5", "120000 abcd 0001",
		"030000 1a03 2000", "030000 102b 0536", "030000 1002 515e", "068000 10de 22a3", "040300 10de 22ba", nic, h100,
	} {
		devices = append(devices, device{Route: fmt.Sprintf("pci0000:00/0000:00:%02x.0", i), IDs: ids, NUMANode: -1})
	}
	var listed []string
	for _, c := range alone(read(t, files{
		"sys/bus/pci/devices/0000:00:0d.0/physfn": "",
		"usr/share/hwdata/pci.ids": "# ids\n1002  Advanced Micro Devices\n\t740f  Instinct MI210\n# note\n\t\t74a1 0001  A board\n\t74a1  Instinct MI300X\n" +
			"10de  NVIDIA Corporation\n\t2330  GH100\nabcd  Example Chips\n\t2684  Not NVIDIA's",
	}, devices...)).Accelerators {
		listed = append(listed, c.Vendor+"/"+*c.Name)
		want(t, "false,null,[],[]", c.Profiled, c.NUMANode, c.MIGInstances, c.NVLinks)
	}
	want(t, "[NVIDIA/GH100,NVIDIA/device 10de:2684,AMD/Instinct MI210,AMD/Instinct MI300X,Habana/device 1da3:1020,"+
		"Intel/device 8086:0bd5,Example Chips/device abcd:0001]", listed)
}

func TestNearestNIC(t *testing.T) {
	const onSwitch = "pci0000:10/0000:10:01.0/0000:11:00.0/"
	at := func(route string, numaNode int, name string) device {
		return device{Route: route, IDs: nic, NUMANode: numaNode, Interface: name}
	}
	sameSwitch := at(onSwitch+"0000:12:01.0/0000:14:00.0", 0, "infiniband/mlx5_9")
	sameHostBridge := at("pci0000:10/0000:10:02.0/0000:18:00.0", 0, "infiniband/mlx5_2")
	sameNUMANode := at("pci0000:20/0000:20:01.0/0000:21:00.0", 0, "infiniband/mlx5_1")
	far := at("pci0000:80/0000:80:01.0/0000:81:00.0", 1, "infiniband/mlx5_0")
	ethernet := at(onSwitch+"0000:12:02.0/0000:15:00.0", 0, "net/eth1")
	flat := func(slot, name string) device { return at("pci0000:10/0000:10:"+slot, -1, name) }
	for _, c := range []struct {
		want string
		nics []device
	}{
		{"mlx5_9", []device{far, sameNUMANode, sameHostBridge, sameSwitch}},
		{"mlx5_2", []device{far, sameNUMANode, sameHostBridge}},
		{"mlx5_1", []device{far, sameNUMANode}},
		{"mlx5_0", []device{far, ethernet}},
		{"eth1", []device{flat("05.0", "net/eth0"), ethernet}},
		{"eth0", []device{flat("05.0", "net/eth0"), flat("05.1", "net/eth1")}},
		{"null", []device{flat("05.0", "net/eth0"), flat("06.0", "net/eth1")}},
		{"null", nil},
	} {
		card := device{Route: onSwitch + "0000:12:00.0/0000:13:00.0", IDs: h100}
		want(t, c.want, alone(read(t, nil, append(c.nics, card)...)).Accelerators[0].NearestNIC)
	}
}

func TestPorts(t *testing.T) {
	const down = "sys/class/infiniband/mlx5_10/ports/1/"
	h := alone(read(t, files{down + "state": "1: DOWN", down + "rate": "10 Gb/sec (4X SDR)", down + "link_layer": "Ethernet"},
		device{Route: "pci0000:00/0000:00:01.0", IDs: nic, NUMANode: -1, Interface: "infiniband/mlx5_10"},
		device{Route: "pci0000:00/0000:00:02.0", IDs: nic, NUMANode: 1, Interface: "infiniband/mlx5_2"}))
	want(t, "[{device:mlx5_2,port:1,link_layer:InfiniBand,state:ACTIVE,rate_gbps:400,numa_node:1},"+
		"{device:mlx5_10,port:1,link_layer:Ethernet,state:DOWN,rate_gbps:null,numa_node:null}]", h.Ports)
}

func TestIMEX(t *testing.T) {
	for wanted, f := range map[string]files{
		"{running:true,channels:1,nodes:2}": {
			"dev/nvidia-caps-imex-channels/channel0": "", "proc/77/comm": "nvidia-imex", "etc/nvidia-imex/nodes_config.cfg": "192.0.2.1\n\n# spare\n192.0.2.2",
		},
		"{running:false,channels:0,nodes:1}": {
			"etc/nvidia-imex/config.cfg": "#IMEX_NODE_CONFIG_FILE=/old\nIMEX_NODE_CONFIG_FILE=/opt/nodes", "opt/nodes": "192.0.2.1",
			"proc/2/comm": "kthreadd", "proc/77/comm": "nvidia-imex-ctl",
		},
		"{running:null,channels:1,nodes:null}": {"dev/nvidia-caps-imex-channels/channel7": "", "proc/2/comm": "bash"},
	} {
		want(t, wanted, alone(read(t, f)).IMEX)
	}
}

func TestNVMLsCardsJoinThoseOnTheBus(t *testing.T) {
	node := read(t, nil,
		device{Route: "pci0000:00/0000:00:01.0", IDs: h100},
		device{Route: "pci0000:00/0000:00:02.0", IDs: h100, NUMANode: 1},
		device{Route: "pci0000:00/0000:00:03.0", IDs: "120000 1002 74a1"},
		device{Route: "pci0000:00/0000:00:04.0", IDs: nic, Interface: "net/eth0"})
	cards := func(nvml ...trace.Accelerator) (rows [][]any) {
		for _, c := range node.With(gpu.Inventory{Cards: nvml}).Accelerators {
			rows = append(rows, []any{c.Profiled, c.PCIAddress, c.NUMANode, c.NearestNIC})
		}
		return rows
	}
	second := trace.Accelerator{Vendor: "NVIDIA", Profiled: true, PCIAddress: new("0000:00:02.0")}
	nowhere := trace.Accelerator{Vendor: "NVIDIA", Profiled: true}
	want(t, "[[true,0000:00:02.0,1,eth0],[false,0000:00:01.0,0,eth0],[false,0000:00:03.0,0,eth0]]", cards(second))
	want(t, "[[true,null,null,null],[true,0000:00:02.0,1,eth0],[false,0000:00:03.0,0,eth0]]", cards(nowhere, second))
	want(t, "[[false,0000:00:01.0,0,eth0],[false,0000:00:02.0,1,eth0],[false,0000:00:03.0,0,eth0]]", cards())
}

func BenchmarkRead(b *testing.B) {
	for b.Loop() {
		hardware.Read("/", ".", time.Minute)
	}
}
