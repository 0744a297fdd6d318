package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file reads InfiniBand, RoCE and EFA ports from sysfs. Reading a
// counter can be a command to the adapter's firmware, so it is slow and may block.

// counterFile is a counter's file. InfiniBand's own counters stop when their bits are
// full; a driver's, which have no width here, do not.
type counterFile struct {
	file  string
	bits  uint
	scale int64
}

var (
	// The first that a port has is used. Data is counted in words of four bytes,
	// and in 32 bits on an adapter with no extended counters.
	received = []counterFile{{"counters/port_rcv_data", 32, 4}, {"hw_counters/rx_bytes", 0, 1}}
	sent     = []counterFile{{"counters/port_xmit_data", 32, 4}, {"hw_counters/tx_bytes", 0, 1}}

	// All that a port has are added up.
	linkDowns = []counterFile{{"counters/link_downed", 8, 1}}
	failures  = []counterFile{
		{"counters/symbol_error", 16, 1},
		{"counters/link_error_recovery", 8, 1},
		{"counters/port_rcv_errors", 16, 1},
		{"counters/port_rcv_remote_physical_errors", 16, 1},
		{"counters/port_xmit_discards", 16, 1},
		{"counters/local_link_integrity_errors", 4, 1},
		{"counters/excessive_buffer_overrun_errors", 4, 1},
		{"hw_counters/rx_icrc_encapsulated", 0, 1},
		{"hw_counters/rx_drops", 0, 1},
	}
	retries = []counterFile{
		{"hw_counters/packet_seq_err", 0, 1},
		{"hw_counters/implied_nak_seq_err", 0, 1},
		{"hw_counters/local_ack_timeout_err", 0, 1},
		{"hw_counters/rnr_nak_retry_err", 0, 1},
		{"hw_counters/retrans_pkts", 0, 1},
	}
)

// port is one port. It is not safe for concurrent use.
type port struct {
	Device string
	Number int32
	// Saturated is the file of a counter that has stopped at its highest value, if any has.
	Saturated string

	dir                                string
	linkLayer                          *string
	rx, tx, errors, linkDowns, retries []*portCounter
}

type portCounter struct {
	counterFile
	total runningTotal
}

// findPorts lists the node's ports without reading any.
func findPorts(sys string) (found []*port) {
	for _, dir := range glob(sys, "class/infiniband/*/ports/*") {
		if number, err := strconv.ParseInt(filepath.Base(dir), 10, 32); err == nil {
			found = append(found, &port{Device: filepath.Base(filepath.Join(dir, "../..")), Number: int32(number), dir: dir})
		}
	}
	return found
}

// Begin starts counting from now.
func (p *port) Begin() {
	p.linkLayer = lo.EmptyableToPtr(readText(p.dir + "/link_layer"))
	rx, tx := p.start(received), p.start(sent)
	p.rx, p.tx = rx[:min(len(rx), 1)], tx[:min(len(tx), 1)]
	p.errors, p.linkDowns, p.retries = p.start(failures), p.start(linkDowns), p.start(retries)
}

// start leaves out the counters that are missing, or that the adapter does not keep.
func (p *port) start(sources []counterFile) (counters []*portCounter) {
	for _, s := range sources {
		text, err := readFile(p.dir + "/" + s.file)
		if !os.IsNotExist(err) && !strings.HasPrefix(text, "N/A") {
			counters = append(counters, &portCounter{s, runningTotal{last: parseInt(text)}})
		}
	}
	return counters
}

// Sample gives the port's state, and its counts since the last call.
func (p *port) Sample() trace.Port {
	row := trace.Port{
		Device: p.Device, Port: p.Number, LinkLayer: p.linkLayer, RXBytes: p.increase(p.rx), TXBytes: p.increase(p.tx),
		Errors: p.increase(p.errors), LinkDowns: p.increase(p.linkDowns), Retries: p.increase(p.retries),
	}
	_, state, _ := strings.Cut(readText(p.dir+"/state"), ": ") // "4: ACTIVE"
	row.State = lo.EmptyableToPtr(state)
	// A port with no link shows a default rate.
	if state != "DOWN" {
		gbps, _, _ := strings.Cut(readText(p.dir+"/rate"), " ") // "400 Gb/sec (4X NDR)"
		if rate, err := strconv.ParseFloat(gbps, 64); err == nil && rate > 0 {
			row.RateGbps = &rate
		}
	}
	return row
}

// increase adds up the counters. If one is blind, a sum of nothing says nothing.
func (p *port) increase(counters []*portCounter) (sum *int64) {
	blind := false
	for _, c := range counters {
		total := parseInt(readText(p.dir + "/" + c.file))
		n := c.total.Advance(total)
		if c.bits > 0 && total != nil && *total == 1<<c.bits-1 {
			p.Saturated, blind = c.file, true
			if c.scale > 1 { // Some errors are worth knowing of, but some of the bytes would pass for all.
				n = nil
			}
		}
		sum, blind = plus(sum, times(n, c.scale)), blind || n == nil
	}
	if blind && sum != nil && *sum == 0 {
		return nil
	}
	return sum
}

// portIntervals is how many intervals apart a port is sampled.
const portIntervals = 10

func (s *Sampler) followPort(port *port) {
	counts := figure{"port", fmt.Sprintf("port %s/%d", port.Device, port.Number)}
	clock := clock{epoch: s.opts.Epoch}
	s.watched(counts, port.Begin)
	clock.tick()
	s.begun.Done()
	for last := false; !last; {
		last = s.sleep(portIntervals * s.opts.Interval)
		var row trace.Port
		s.watched(counts, func() { row = port.Sample() })
		row.Origin, row.Recorder = s.opts.Origin, s.opts.Recorder
		row.Time, row.IntervalNS = clock.tick()
		enqueue(s, &s.ports, row)
		if port.Saturated != "" {
			s.note(figure{counts.id, "some counts of " + counts.what}, port.Saturated+" has stopped at its highest value",
				fmt.Sprintf("reset it as root with `perfquery -R -C %s -P %d`", port.Device, port.Number))
		}
	}
}
