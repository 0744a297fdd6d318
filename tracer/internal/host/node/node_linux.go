// Package node reads the figures that Linux keeps only for a whole node or a
// whole network namespace.
package node

import (
	"math"
	"strconv"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/host/kfile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Watcher follows a node's load, memory and I/O stalls. It is not safe for concurrent use.
type Watcher struct {
	load, memory, pressure *kfile.File
	stalled                kfile.Counter
}

// Watch starts counting from now.
func Watch(proc string) *Watcher {
	w := &Watcher{load: kfile.Kept(proc + "/loadavg"), memory: kfile.Kept(proc + "/meminfo"), pressure: kfile.Kept(proc + "/pressure/io")}
	w.Sample(&trace.Host{})
	return w
}

// Sample fills in the node's columns.
func (w *Watcher) Sample(row *trace.Host) {
	first, _, _ := strings.Cut(w.load.Text(), " ")
	if load, err := strconv.ParseFloat(first, 64); err == nil {
		row.Load1 = &load
	}
	// In whole MiB, since the lower digits are noise that does not compress.
	if kib := kfile.Field(w.memory.Text(), "MemAvailable:"); kib != nil {
		row.NodeMemoryAvailableBytes = new(*kib >> 10 << 20)
	}
	some, _, _ := strings.Cut(w.pressure.Text(), "\n")
	_, micros, _ := strings.Cut(some, "total=")
	row.NodeIOStallNS = kfile.Times(w.stalled.Advance(kfile.Int(micros)), 1000)
}

// Close releases the files.
func (w *Watcher) Close() {
	w.load.Close()
	w.memory.Close()
	w.pressure.Close()
}

// CPU follows how busy a node's CPUs are. Reading it is costly on a large node,
// where the kernel adds up every interrupt on every CPU to make the file.
type CPU struct {
	file       kfile.File
	busy, idle kfile.Counter
}

// WatchCPU reads nothing yet.
func WatchCPU(proc string) *CPU { return &CPU{file: kfile.File{Path: proc + "/stat"}} }

// Percent is the share of all CPUs' time that was not idle since the last call.
func (c *CPU) Percent() *float64 {
	// The guest times that follow these are part of user and nice.
	var words [9]string
	if !kfile.Split(c.file.Text(), words[:]) {
		return nil
	}
	var busyTicks, idleTicks *int64
	for i, name := range []string{"user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"} {
		if ticks := kfile.Int(words[i+1]); name == "idle" || name == "iowait" {
			idleTicks = kfile.Plus(idleTicks, ticks)
		} else {
			busyTicks = kfile.Plus(busyTicks, ticks)
		}
	}
	busy, idle := c.busy.Advance(busyTicks), c.idle.Advance(idleTicks)
	if busy == nil || idle == nil || *busy+*idle == 0 {
		return nil
	}
	return new(math.Round(1000*float64(*busy)/float64(*busy+*idle)) / 10)
}
