package host

import (
	"math"
	"strconv"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file reads the figures that Linux keeps only for a whole node or a
// whole network namespace.

// nodeWatcher follows a node's load, memory and I/O stalls. It is not safe for concurrent use.
type nodeWatcher struct {
	load, memory, pressure *kernelFile
	stalled                runningTotal
}

// watchNode starts counting from now.
func watchNode(proc string) *nodeWatcher {
	w := &nodeWatcher{
		load: keptFile(proc + "/loadavg"), memory: keptFile(proc + "/meminfo"), pressure: keptFile(proc + "/pressure/io"),
	}
	w.Sample(&trace.Host{})
	return w
}

// Sample fills in the node's columns.
func (w *nodeWatcher) Sample(row *trace.Host) {
	first, _, _ := strings.Cut(w.load.Text(), " ")
	if load, err := strconv.ParseFloat(first, 64); err == nil {
		row.Load1 = &load
	}
	// In whole MiB, since the lower digits are noise that does not compress.
	if kib := numberAfter(w.memory.Text(), "MemAvailable:"); kib != nil {
		row.NodeMemoryAvailableBytes = new(*kib >> 10 << 20)
	}
	some, _, _ := strings.Cut(w.pressure.Text(), "\n")
	_, micros, _ := strings.Cut(some, "total=")
	row.NodeIOStallNS = times(w.stalled.Advance(parseInt(micros)), 1000)
}

// Close releases the files.
func (w *nodeWatcher) Close() {
	w.load.Close()
	w.memory.Close()
	w.pressure.Close()
}

// cpuWatcher follows how busy a node's CPUs are. Reading it is costly on a large node,
// where the kernel adds up every interrupt on every CPU to make the file.
type cpuWatcher struct {
	file       kernelFile
	busy, idle runningTotal
}

// watchCPU reads nothing yet.
func watchCPU(proc string) *cpuWatcher { return &cpuWatcher{file: kernelFile{Path: proc + "/stat"}} }

// Percent is the share of all CPUs' time that was not idle since the last call.
func (c *cpuWatcher) Percent() *float64 {
	// The guest times that follow these are part of user and nice.
	var words [9]string
	if !splitWords(c.file.Text(), words[:]) {
		return nil
	}
	var busyTicks, idleTicks *int64
	for i, name := range []string{"user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"} {
		if ticks := parseInt(words[i+1]); name == "idle" || name == "iowait" {
			idleTicks = plus(idleTicks, ticks)
		} else {
			busyTicks = plus(busyTicks, ticks)
		}
	}
	busy, idle := c.busy.Advance(busyTicks), c.idle.Advance(idleTicks)
	if busy == nil || idle == nil || *busy+*idle == 0 {
		return nil
	}
	return new(math.Round(1000*float64(*busy)/float64(*busy+*idle)) / 10)
}
