package follow

import (
	"maps"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	recentSteps = 240
	// An exporter's reading of work is in one sample of about thirty.
	workLasts = time.Minute
)

// Step is a training step's length on each clock. DeviceNS is negative if the GPU did not time it.
type Step struct{ HostNS, DeviceNS int64 }

// StepOf gives a row's.
func StepOf(row *trace.Step) Step { return Step{row.DurationNS, ptr.Deref(row.DeviceDurationNS, -1)} }

// Card names one.
type Card struct{ Host, UUID string }

// Port names one.
type Port struct {
	Host, Device string
	Port         int32
}

// now has the latest rows, which a summary does not keep.
type now struct {
	steps map[trace.ProcessID][]Step
	cards map[Card]trace.GPU
	// workAt is when each card's work figures were read.
	workAt map[Card]time.Time
	// nodes are by recorder.
	nodes map[string]trace.Host
	ports map[Port]trace.Port
}

func newNow() now {
	return now{
		map[trace.ProcessID][]Step{}, map[Card]trace.GPU{}, map[Card]time.Time{},
		map[string]trace.Host{}, map[Port]trace.Port{},
	}
}

func (n *now) add(rows trace.Rows) {
	for _, row := range rows.Steps {
		// Appending never changes what a view has of the slice.
		if id := row.ID(); row.Kind == trace.Train && (len(n.steps) < model.MaxProcesses || n.steps[id] != nil) {
			n.steps[id] = append(n.steps[id][max(len(n.steps[id])+1-recentSteps, 0):], StepOf(&row))
		}
	}
	for _, row := range rows.GPU {
		id := Card{row.Host, row.UUID}
		if last := n.cards[id]; row.SMActivePct != nil {
			n.workAt[id] = row.Time
		} else if last.WorkIntervalNS != nil && *last.WorkIntervalNS > 2*last.IntervalNS && row.Time.Sub(n.workAt[id]) < workLasts {
			row.SMActivePct, row.SMOccupancyPct, row.TensorActivePct, row.DRAMActivePct = last.SMActivePct, last.SMOccupancyPct, last.TensorActivePct, last.DRAMActivePct
			row.WorkIntervalNS = last.WorkIntervalNS
		}
		n.cards[id] = row
	}
	for _, row := range rows.Host {
		n.nodes[row.Recorder] = row
	}
	for _, row := range rows.Ports {
		n.ports[Port{row.Host, row.Device, row.Port}] = row
	}
}

// describe leaves out the samples that are old by the clock of their own node, and those of a node that is not recording.
func (n *now) describe(v *View, clocks map[string]time.Time) {
	old := func(host string, at time.Time) bool {
		return clocks[host].IsZero() || clocks[host].Sub(at) > staleAfter
	}
	v.Recent, v.Cards, v.Ports, v.Nodes = maps.Clone(n.steps), maps.Clone(n.cards), maps.Clone(n.ports), map[string][]trace.Host{}
	maps.DeleteFunc(v.Cards, func(_ Card, row trace.GPU) bool { return old(row.Host, row.Time) })
	maps.DeleteFunc(v.Ports, func(_ Port, row trace.Port) bool { return old(row.Host, row.Time) })
	for _, recorder := range slices.Sorted(maps.Keys(n.nodes)) {
		if row := n.nodes[recorder]; !old(row.Host, row.Time) {
			v.Nodes[row.Host] = append(v.Nodes[row.Host], row)
		}
	}
}

// Cards has the latest sample of each, for a recorder's view of its own run. Its zero value has none.
type Cards struct{ now now }

// Add takes the recorder's rows.
func (c *Cards) Add(samples []trace.GPU) {
	if c.now.cards == nil {
		c.now = newNow()
	}
	c.now.add(trace.Rows{GPU: samples})
}

// View is of a report on this node.
func (c *Cards) View(r *model.Report) *View {
	v, clocks := &View{Report: r, State: Live}, map[string]time.Time{}
	for _, host := range r.Job.Hosts {
		clocks[host] = time.Now()
	}
	c.now.describe(v, clocks)
	return v
}
