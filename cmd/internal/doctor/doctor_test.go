package doctor

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/gpuprof/gpuprof/tracer/node"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func server(name string) Node {
	return Node{name, node.Report{
		Host: name, User: "trainer", Dir: "/scratch/trainer",
		Hardware: trace.Hardware{
			OS: new("Ubuntu 24.04.1 LTS"), Kernel: "6.8.0-51-generic", Arch: "amd64", CPUModel: new("Intel(R) Xeon(R) Platinum 8480C"),
			Sockets: new(2), NUMANodes: new(2), Cores: new(112), OnlineCPUs: new(224), CPUs: 224,
			MemoryBytes: new(int64(2015 << 30)), FreeDiskBytes: new(int64(900 << 30)),
		},
		Capabilities: []node.Capability{
			{ID: "steps", What: "Steps and phases", Works: new(true), Detail: "eBPF, by uprobe-multi"},
			{ID: "cpu_power", What: "CPU power", Works: new(false), Detail: "only root may read the sensor", Remedy: new("run as root")},
		},
	}}
}

func h100(node string, i int) trace.Accelerator {
	return trace.Accelerator{
		Vendor: "NVIDIA", Name: new("NVIDIA H100 80GB HBM3"), Profiled: true, Index: &i, UUID: new(fmt.Sprint("GPU-", node, i)),
		PCIAddress: new(fmt.Sprintf("0000:%xb:00.0", i+1)), NUMANode: new(i / 4), NearestNIC: new(fmt.Sprint("mlx5_", i)),
		MemoryBytes: new(int64(81559 << 20)), ComputeCapability: new("9.0"), PowerLimitW: new(700.0),
	}
}

func eightOnSwitches(name string) Node {
	n := server(name)
	n.Hardware.Driver = new("570.86")
	for i := range 8 {
		card := h100(name, i)
		card.NVLinks, card.Fabric = []trace.NVLink{{Peer: "switch", Links: 18}}, &trace.Fabric{State: "completed"}
		n.Hardware.Accelerators = append(n.Hardware.Accelerators, card)
		n.Hardware.Ports = append(n.Hardware.Ports, trace.RDMAPort{
			Device: *card.NearestNIC, Port: 1, LinkLayer: new("InfiniBand"), State: new("ACTIVE"), RateGbps: new(400.0), NUMANode: card.NUMANode,
		})
	}
	n.Bench = &node.Bench{MatrixGFLOPS: 900, MatrixThreads: 224, ReadBytesPerSecond: new(3e9), ReadDetail: "4300.0 MiB of 9 of its files, by one thread with O_DIRECT"}
	return n
}

// alike differs from eightOnSwitches only as any two nodes do.
func alike(name string) Node {
	n := eightOnSwitches(name)
	*n.Hardware.MemoryBytes -= 300 << 20
	*n.Hardware.FreeDiskBytes /= 2
	n.Bench.MatrixGFLOPS *= 0.9
	return n
}

func ailing(name string) Node {
	n := eightOnSwitches(name)
	h := &n.Hardware
	*h.MemoryBytes -= 64 << 30
	h.Driver, h.Ports[2].State, h.Ports[2].RateGbps = new("565.57"), new("DOWN"), nil
	h.Accelerators[3].PowerLimitW, h.Accelerators[5].NVLinks[0].Links = new(500.0), 16
	h.Accelerators[6].Fabric = &trace.Fabric{State: "in progress"}
	n.Bench.ReadBytesPerSecond = new(4e8)
	n.Capabilities[0] = node.Capability{What: "Steps and phases", Works: new(false), Detail: "the kernel is locked down", Remedy: new("boot with lockdown=integrity")}
	return n
}

func mixed() Node {
	n := server("mixed")
	cards := []trace.Accelerator{h100("", 0), h100("", 1), h100("", 2), h100("", 3)}
	cards[0].NVLinks = []trace.NVLink{{Peer: *cards[1].PCIAddress, Links: 12}}
	cards[1].NVLinks = []trace.NVLink{{Peer: *cards[0].PCIAddress, Links: 12}, {Peer: "0000:9b:00.0", Links: 2}}
	cards[0].Fabric = &trace.Fabric{State: "completed", Domain: new("0a1b2c3d-0000-0000-0000-000000000001"), Clique: new(int64(32766))}
	cards[1].Fabric = &trace.Fabric{State: "failed"}
	cards[2].MIG, cards[3].MIG = new(true), new(true)
	for i, profile := range []string{"3g.40gb", "1g.10gb"} {
		cards[2].MIGInstances = append(cards[2].MIGInstances, trace.MIGInstance{
			UUID: fmt.Sprintf("MIG-%08d-0000-0000-0000-000000000000", i), Name: new("NVIDIA H100 80GB HBM3 MIG " + profile),
			GPUInstance: i + 1, MemoryBytes: new(int64(40448 << 20 >> (2 * i))),
		})
	}
	n.Hardware.Driver, n.Hardware.IMEX = new("570.86"), &trace.IMEX{Running: new(true), Channels: 1, Nodes: new(18)}
	n.Hardware.Accelerators = append(cards,
		trace.Accelerator{Vendor: "NVIDIA", Name: new("GH100 [H100 SXM5 80GB]"), PCIAddress: new("0000:9b:00.0")},
		trace.Accelerator{Vendor: "AMD", Name: new("Aqua Vanjaram [Instinct MI300X]"), PCIAddress: new("0000:c5:00.0"), NearestNIC: new("enp193s0f0np0")})
	return n
}

func gb10() Node {
	n := server("spark")
	n.Hardware = trace.Hardware{
		Kernel: "6.11.0-1016-nvidia", Arch: "arm64", CPUModel: new("Cortex-A725 + Cortex-X925"), Cores: new(20), OnlineCPUs: new(20), CPUs: 4, Driver: new("580.95"),
		Accelerators: []trace.Accelerator{{
			Vendor: "NVIDIA", Name: new("NVIDIA GB10"), Profiled: true, Index: new(0), PCIAddress: new("000f:01:00.0"), ComputeCapability: new("12.1"),
		}},
	}
	n.Capabilities = []node.Capability{{What: "GPU work", Detail: "NVML did not say", Remedy: new(strings.Repeat("a long remedy ", 8))}}
	n.Bench = &node.Bench{MatrixGFLOPS: 20, MatrixThreads: 4, ReadDetail: "its files are in memory"}
	return n
}

func survey(nodes ...Node) Survey { return Survey{Nodes: nodes, Differences: compare(nodes)} }

func textOf(t *testing.T, s Survey) string {
	var out strings.Builder
	if err := s.WriteText(&out); err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(out.String(), "\n") {
		if len(line) > pageWidth {
			t.Errorf("too wide: %s", line)
		}
	}
	return out.String()
}

func TestText(t *testing.T) {
	cluster := survey(eightOnSwitches("gpu01"), alike("gpu02"), ailing("gpu03"), server("login"))
	cluster.Failures = []Failure{{"gpu04", "Connection refused", "make `ssh gpu04 true` work with no prompt"}}
	for name, s := range map[string]Survey{"cluster": cluster, "mixed": survey(mixed()), "gb10": survey(gb10()), "no-gpu": survey(server("login"))} {
		path, got := filepath.Join("testdata", name+".txt"), textOf(t, s)
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || got != string(want) {
			t.Errorf("%s differs (%v); if this is right, rerun with -update:\n%s", path, err, got)
		}
	}
}

func TestLikeNodesDoNotDiffer(t *testing.T) {
	if s := survey(eightOnSwitches("a"), alike("b")); len(s.Differences) > 0 || !strings.Contains(textOf(t, s), "No differences between a, b") {
		t.Errorf("got %+v", s.Differences)
	}
}

func TestARemoteHostCannotDriveTheTerminal(t *testing.T) {
	hostile := "\x1b]0;title\a\u009b2J\r\t\u202e\x7f\U000e0001" + strings.Repeat("界", 200)
	n := mixed()
	n.User, n.Dir, n.Hardware.OS, n.Hardware.Accelerators[0].Name = hostile, hostile, &hostile, &hostile
	n.Hardware.Accelerators[1].NearestNIC, n.Capabilities[1].What, n.Capabilities[1].Remedy = &hostile, hostile, &hostile
	s := survey(n, server("plain"), Node{Name: "empty"})
	s.Failures = []Failure{{"host", hostile, "none"}}
	var asJSON bytes.Buffer
	var back Survey
	if err := s.WriteJSON(&asJSON); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(asJSON.Bytes(), &back); err != nil || back.Nodes[0].User != hostile {
		t.Errorf("the JSON does not read back: %v", err)
	}
	for _, r := range textOf(t, s) + asJSON.String() {
		if r != '\n' && !unicode.IsGraphic(r) {
			t.Fatalf("the output has %U", r)
		}
	}
}
