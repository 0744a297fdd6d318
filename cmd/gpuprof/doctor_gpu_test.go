//go:build linux && cgo

package main

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// onMachine gives the command a stand-in machine's buses and devices, and keeps the real kernel's BTF and cgroups.
func (i *invocation) onMachine(root string) *invocation {
	afterMounting(i.t, i.Cmd, "mount --bind "+root+"/sys/class /sys/class; mount --bind "+root+"/sys/bus/pci /sys/bus/pci\n"+
		"mkdir -p "+root+"/sys/devices/system; mount --rbind /sys/devices/system "+root+"/sys/devices/system\n"+
		"mount --rbind "+root+"/sys/devices /sys/devices")
	return i
}

// eightCards has a NIC on each card's PCI switch, an NVSwitch, a BMC's console, and an AMD card.
func eightCards(t *testing.T) (root string, cards []tracertest.Card) {
	devices := []tracertest.PCIDevice{
		{Route: "pci0000:00/0000:00:01.0", IDs: "030000 1a03 2000"},
		{Route: "pci0000:00/0000:00:02.0", IDs: "068000 10de 22a3"},
		{Route: "pci0000:00/0000:00:03.0", IDs: "120000 1002 74a1", NUMANode: -1},
	}
	for i := range 8 {
		onSwitch := fmt.Sprintf("pci0000:%d0/0000:%[1]d0:01.0/0000:%[1]d1:00.0/", i+1)
		address := fmt.Sprintf("0000:%db:00.0", i+1)
		devices = append(devices,
			tracertest.PCIDevice{Route: onSwitch + address, IDs: "030200 10de 2330", NUMANode: i / 4},
			tracertest.PCIDevice{Route: fmt.Sprintf("%s0000:%dc:00.0", onSwitch, i+1), IDs: "020700 15b3 1021", NUMANode: i / 4, Interface: fmt.Sprint("infiniband/mlx5_", 7-i)})
		cards = append(cards, tracertest.Card{
			PCIAddress: address, NVLinks: slices.Repeat([]string{"switch"}, 18),
			FabricState: 3, FabricClique: 7, FabricDomain: "0a1b2c3d000000000000000000000001",
		})
	}
	return tracertest.Machine(t, map[string]string{
		"sys/class/hwmon/hwmon0/name": "k10temp", "sys/class/hwmon/hwmon0/temp1_input": "61000",
		"sys/class/hwmon/hwmon1/name": "board", "sys/class/hwmon/hwmon1/temp1_input": "22000", "sys/class/hwmon/hwmon1/temp1_label": "Inlet",
		"sys/class/hwmon/hwmon2/name": "amd_hsmp", "sys/class/hwmon/hwmon2/power1_input": "200000000",
	}, devices...), cards
}

func TestDoctorOnEightCardsWithSwitches(t *testing.T) {
	t.Parallel()
	root, cards := eightCards(t)
	cards[7].Fault = tracertest.Forbidden
	i := gpuprof(t, withCards(t, cards...), "doctor").onMachine(root)
	i.start()
	i.wait(0)
	t.Log(&i.stdout)
	wantPhrases(t, i.stdout.String(), "with NVIDIA driver 595.00",
		"nearest NIC 0 Stand-in H100 80.0 GiB 9.0 0000:1b:00.0 0 mlx5_7", "6 Stand-in H100 80.0 GiB 9.0 0000:7b:00.0 1 mlx5_1 - AMD",
		"not profiled - 0000:00:03.0 - - - NVIDIA", "not profiled - 0000:8b:00.0 1 mlx5_0 NVLink",
		"1 NV18 X NV18 NV18 NV18 NV18 NV18 2", "completed, NVLink domain 0a1b2c3d-0000-0000-0000-000000000001, clique 7",
		"mlx5_0/1 InfiniBand ACTIVE 400 Gb/s 1", "GPU busy yes", "GPU power yes", "GPU memory in use yes", "GPU work yes", "MIG instances unknown",
		"CPU temperature yes", "CPU power yes", "Inlet temperature yes", "InfiniBand counters yes")
}

func TestARunsManifestHasDoctorsInventory(t *testing.T) {
	t.Parallel()
	root, cards := eightCards(t)
	env := withCards(t, cards...)
	want := doctorJSON(t, env).onMachine(root).survey(0).Nodes[0].Hardware
	run := gpuprof(t, env, "run", "-o", "run", "--probes", "off", "--", "cat").onMachine(root)
	input, _ := run.StdinPipe()
	run.start()
	eventually(t, "the driver's version in the manifest", func() bool {
		recorded, err := trace.Open(run.runDir())
		return err == nil && recorded.Manifests[0].Hardware.Driver != nil
	})
	_ = input.Close()
	run.wait(0)
	got := run.report().Recorders[0].Hardware
	if got["free_disk_bytes"] == nil || len(got["accelerators"].([]any)) != 9 {
		t.Errorf("the inventory is %v", got)
	}
	if got["free_disk_bytes"] = want["free_disk_bytes"]; !reflect.DeepEqual(got, want) {
		t.Errorf("the manifest has\n%v\nand doctor\n%v", got, want)
	}
}

func TestDoctorListsCardsThatHaveNoDriver(t *testing.T) {
	t.Parallel()
	for ids, why := range map[string]string{"030200 10de 2330": "driver", "120000 1002 74a1": "only NVIDIA's"} {
		root := tracertest.Machine(t, map[string]string{"sys/class/empty": ""}, tracertest.PCIDevice{Route: "pci0000:00/0000:00:01.0", IDs: ids})
		n := doctorJSON(t, nil).onMachine(root).survey(0).Nodes[0]
		wantPhrases(t, fmt.Sprint(n.Hardware), "pci_address:0000:00:01.0", "profiled:false", "driver:<nil>", "ports:[]")
		n.wantCapability(t, "gpu_busy", "false", why)
		n.wantCapability(t, "cpu_temperature", "false", "modprobe")
		n.wantCapability(t, "infiniband", "false", "no port")
	}
}

func TestDoctorTriesEachKindOfCard(t *testing.T) {
	t.Parallel()
	type card = tracertest.Card
	instance := card{UUID: "MIG-0", Name: "Stand-in H100 MIG 3g.40gb", GPUInstance: 2, MemoryTotalBytes: 40 << 30}
	for name, c := range map[string]struct {
		cards []card
		// want has, by capability, whether it works and then phrases.
		want map[string][]string
	}{
		"A100": {[]card{{Fault: tracertest.NoGPM}}, map[string][]string{
			"gpu_busy": {"true"}, "gpu_work": {"false", "no GPM", "--dcgm-exporter URL", "DCGM_FI_PROF_SM_ACTIVE"},
		}},
		"GPM that fails": {[]card{{}, {Fault: tracertest.GPMError}}, map[string][]string{"gpu_busy": {"true"}, "gpu_work": {"false", "on 1 of 2"}}},
		"GB10":           {[]card{{Fault: tracertest.Unified}}, map[string][]string{"gpu_power": {"true"}, "gpu_memory": {"false", "not supported"}}},
		"MIG":            {[]card{{Instances: []card{instance}}}, map[string][]string{"mig": {"true"}, "gpu_work": {"true"}, "gpu_busy": {"false", "whole card"}}},
		"crash":          {[]card{{Fault: tracertest.Crash}, {}}, map[string][]string{"gpu_busy": {"false", "on 1 of 2", "nvidia-smi"}}},
		"lost":           {[]card{{}, {Fault: tracertest.Lost}}, map[string][]string{"gpu_busy": {"false", "lost"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := doctorJSON(t, withCards(t, c.cards...)).survey(0).Nodes[0]
			for id, want := range c.want {
				n.wantCapability(t, id, want[0], want[1:]...)
			}
		})
	}
}
