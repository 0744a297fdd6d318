package host

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/host/hosttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestLoadMemoryAndStalls(t *testing.T) {
	const pressure = `pressure/io some avg10=0.00 total=%d\nfull avg10=0.00 total=1`
	tree := hosttest.New(t, "loadavg 3.25 1.00 0.50 2/300 99\nmeminfo MemFree: 5 kB\\nMemAvailable:    2050 kB\n"+fmt.Sprintf(pressure, 100))
	w, bare := watchNode(tree.Root), watchNode(t.TempDir())
	defer w.Close()
	tree.Write(fmt.Sprintf(pressure, 130))
	var row, empty trace.Host
	w.Sample(&row)
	bare.Sample(&empty)
	hosttest.Want(t, "3.25 2097152 30000", row.Load1, row.NodeMemoryAvailableBytes, row.NodeIOStallNS)
	hosttest.Want(t, "- - -", empty.Load1, empty.NodeMemoryAvailableBytes, empty.NodeIOStallNS)
}

func TestNodeCPUCountsIOWaitAsIdleAndGuestsOnce(t *testing.T) {
	tree := hosttest.New(t, "stat cpu  0 0 0 0 0 0 0 0 0 0")
	cpu := nodeCPU(tree.Root)
	percent := func() *float64 {
		value, err := cpu(time.Now())
		tree.Must(err)
		return value
	}
	first := percent()
	tree.Write("stat cpu  20 0 5 50 25 0 0 0 20 0")
	hosttest.Want(t, "- 25 -", first, percent(), percent())
}

// devices is a table in which every interface has received n bytes and sent 2n.
func devices(names []string, n int) string {
	table := `7/net/dev Inter-|   Receive |  Transmit\n face |bytes packets errs drop fifo frame compressed multicast|bytes packets`
	for _, name := range names {
		table += fmt.Sprintf(`\n%6s:%d 1 0 0 0 0 0 0 %d 1 0 0 0 0 0 0`, name, n, 2*n)
	}
	return table + "\n"
}

func TestTrafficIsCountedOnce(t *testing.T) {
	var veths string
	for i := range 400 {
		veths += fmt.Sprintf("veth%d ", i)
	}
	for name, c := range map[string]struct{ interfaces, sys, want string }{
		"a host": {"lo bond0 bond0.7 docker0 " + veths + "eth0 eth1", `
			class/net/eth0/device/id
			class/net/eth1/device/id
			class/net/bond0/lower_eth0/id
			class/net/bond0.7/lower_bond0/id`, "20 40"},
		"an adapter over its virtual function": {"eth0 vf0", "class/net/eth0/device/id\nclass/net/eth0/lower_vf0/id\nclass/net/vf0/device/id", "10 20"},
		"a container":                          {"lo eth0 eth0.7", "class/net/eth0.7/lower_eth0/id", "10 20"},
		"only loopback":                        {"lo", "", "- -"},
	} {
		t.Run(name, func(t *testing.T) {
			names := strings.Fields(c.interfaces)
			tree := hosttest.New(t, devices(names, 100)+"7/ns/pid\n"+c.sys)
			tree.Must(os.Symlink("net:[4026531840]", tree.Root+"/7/ns/net"))
			n := watchNetwork(tree.Root, tree.Root, 7)
			defer n.Close()
			tree.Write(devices(names, 110))
			tree.Remove("7")
			var row trace.Host
			n.Sample(&row)
			hosttest.Want(t, "4026531840 "+c.want, row.NetworkNamespace, row.NetworkRXBytes, row.NetworkTXBytes)
		})
	}
}

func TestANewOrResetInterfaceBringsNoPast(t *testing.T) {
	tree := hosttest.New(t, devices([]string{"eth0"}, 100))
	n := watchNetwork(tree.Root, tree.Root, 7)
	defer n.Close()
	var added, reset trace.Host
	tree.Write(devices([]string{"eth0", "eth1"}, 105))
	n.Sample(&added)
	tree.Write(devices([]string{"eth0", "eth1"}, 1))
	n.Sample(&reset)
	hosttest.Want(t, "5 -", added.NetworkRXBytes, reset.NetworkRXBytes)
}
