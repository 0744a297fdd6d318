package host

import (
	"regexp"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/host/hosttest"
)

const infiniBand = `
	link_layer InfiniBand
	state 4: ACTIVE
	rate 400 Gb/sec (4X NDR)
	counters/port_rcv_data 1000
	counters/port_xmit_data 5000000000
	counters/symbol_error 7
	counters/port_rcv_errors 0
	counters/port_xmit_wait 0
	counters/link_downed 1
	`

func inPort(files string) string {
	return regexp.MustCompile(`(?m)^\s*(\S)`).ReplaceAllString(files, "class/infiniband/mlx5_3/ports/2/$1")
}

func TestPorts(t *testing.T) {
	// Wanted are the link layer, state, rate, bytes in and out, errors, link downs, retries and what is saturated.
	for name, c := range map[string]struct{ before, after, want string }{
		"InfiniBand counts words": {infiniBand, `
			counters/port_rcv_data 1010
			counters/port_xmit_data 5000000100
			counters/symbol_error 9
			counters/port_rcv_errors 1
			counters/port_xmit_wait 999`, "InfiniBand ACTIVE 400 40 400 3 0 - "},
		"a link that fails":           {infiniBand, "state 1: DOWN\nrate 10 Gb/sec (4X SDR)\ncounters/link_downed 2", "InfiniBand DOWN - 0 0 0 1 - "},
		"counters that are reset":     {infiniBand, "counters/port_rcv_data 3\ncounters/symbol_error 0", "InfiniBand ACTIVE 400 - 0 - 0 - "},
		"a full data counter":         {infiniBand, "counters/port_rcv_data 4294967295", "InfiniBand ACTIVE 400 - 0 0 0 - counters/port_rcv_data"},
		"an error counter that fills": {infiniBand, "counters/symbol_error 65535", "InfiniBand ACTIVE 400 0 0 65528 0 - counters/symbol_error"},
		"one that was full":           {infiniBand + "counters/symbol_error 65535", "", "InfiniBand ACTIVE 400 0 0 - 0 - counters/symbol_error"},
		"RoCE": {`
			link_layer Ethernet
			state 4: ACTIVE
			rate 2.5 Gb/sec (1X SDR)
			counters/port_rcv_data 0
			counters/symbol_error N/A (no PMA)
			hw_counters/rx_bytes 0
			hw_counters/rx_icrc_encapsulated 0
			hw_counters/packet_seq_err 1
			hw_counters/local_ack_timeout_err 1`, `
			counters/port_rcv_data 25
			hw_counters/rx_bytes 100
			hw_counters/packet_seq_err 5
			hw_counters/local_ack_timeout_err 2`, "Ethernet ACTIVE 2.5 100 - 0 - 5 "},
		"EFA counts bytes": {`
			link_layer Unknown
			state 4: ACTIVE
			rate 100 Gb/sec (4X EDR)
			hw_counters/rx_bytes 0
			hw_counters/tx_bytes 0
			hw_counters/rx_drops 0`, "hw_counters/rx_bytes 11\nhw_counters/tx_bytes 12\nhw_counters/rx_drops 1", "Unknown ACTIVE 100 11 12 1 - - "},
		"nothing readable": {"lid 0x1", "", "- - - - - - - - "},
	} {
		t.Run(name, func(t *testing.T) {
			tree := hosttest.New(t, inPort(c.before))
			found := findPorts(tree.Root)
			if len(found) != 1 {
				t.Fatalf("found %d ports", len(found))
			}
			found[0].Begin()
			tree.Write(inPort(c.after))
			r := found[0].Sample()
			hosttest.Want(t, "mlx5_3 2 "+c.want, r.Device, r.Port, r.LinkLayer, r.State, r.RateGbps, r.RXBytes, r.TXBytes, r.Errors, r.LinkDowns, r.Retries, found[0].Saturated)
		})
	}
}
