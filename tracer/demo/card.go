package demo

import (
	"fmt"
	"math"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// The cards are loosely H100s.
const (
	cardName        = "Simulated H100"
	cardMemoryBytes = 80 << 30
	contextBytes    = 900 << 20
	powerLimitW     = 700.0
	idlePowerW      = 110.0
	maxClockMHz     = 1980.0
	pcieBytesPerS   = 25e9
	nvlinkBytesPerS = 250e9
	// kernelGap is the idle time between two kernels that are both queued.
	kernelGap = 1500 * time.Nanosecond

	degreesPerWatt = 0.07
	heatingTime    = 8 * time.Second
	// Each degree above slowdownC takes a tenth off the clock.
	slowdownC = 83
)

// load is the share of a card's parts that kernels use while they run.
type load struct{ sm, occupancy, tensor, dram float64 }

// spinning is an NCCL kernel that waits for its peers, on a few SMs.
var spinning = load{sm: 0.12, occupancy: 0.03}

func (l load) times(by float64) load {
	return load{l.sm * by, l.occupancy * by, l.tensor * by, l.dram * by}
}

// card runs what is queued on it in order, gets warm, and slows down when it is hot.
type card struct {
	index          int
	degreesPerWatt float64
	// free is when it will have run all that is queued, and celsius how hot it is then.
	free    time.Duration
	celsius float64

	busy, sm, occupancy, tensor, dram meter
	power, temperature, clock         meter
	memory, pcieRX, pcieTX, nvlink    meter
}

// uuid differs early on, since reports show only its start.
func (c *card) uuid() string { return fmt.Sprintf("GPU-sim%d-simulated", c.index) }

// speed is the clock as a share of the fastest.
func (c *card) speed() float64 { return min(max(1-(c.celsius-slowdownC)/10, 0.2), 1) }

// run queues kernels that the host launches between from and to. If it is slower
// than the card, the card idles between them.
func (c *card) run(from, to time.Duration, k kernels) {
	c.pass(from, 0, load{})
	running := scale(k.device, 1/c.speed())
	k.load.dram *= c.speed()
	end := max(c.free+running+time.Duration(k.count)*kernelGap, to)
	c.pass(end, float64(running)/float64(end-c.free), k.load)
}

// copy queues a transfer over PCIe. It is no kernel, so the card is not busy.
func (c *card) copy(queued time.Duration, bytes int64, link *meter) {
	start := max(c.free, queued)
	c.pass(start+transferTime(bytes, pcieBytesPerS), 0, load{})
	link.add(start, c.free, float64(bytes))
}

// pass moves the card on to end, with kernels running for a share of the time.
func (c *card) pass(end time.Duration, busy float64, l load) {
	if end <= c.free {
		return
	}
	l, speed := l.times(busy), c.speed()
	watts := idlePowerW + (380*l.sm+220*l.tensor+180*l.dram)*speed*speed
	c.busy.hold(c.free, end, busy)
	c.sm.hold(c.free, end, l.sm)
	c.occupancy.hold(c.free, end, l.occupancy)
	c.tensor.hold(c.free, end, l.tensor)
	c.dram.hold(c.free, end, l.dram)
	c.power.hold(c.free, end, watts)
	c.temperature.hold(c.free, end, c.celsius)
	c.clock.hold(c.free, end, speed*maxClockMHz)
	c.celsius = approach(c.celsius, inletC+watts*c.degreesPerWatt, end-c.free, heatingTime)
	c.free = end
}

// sample covers the interval that begins at from and ends at the wall time at.
func (c *card) sample(origin trace.Origin, at time.Time, from time.Duration) trace.GPU {
	percent := func(m *meter) *float64 { return new(math.Round(1000*m.take(from)) / 10) }
	rate := func(m *meter) *float64 { return new(math.Round(m.take(from) / sampleEvery.Seconds())) }
	watts, celsius, clock := math.Round(c.power.take(from)), c.temperature.take(from), math.Round(c.clock.take(from))
	dram, nvlink, none := percent(&c.dram), rate(&c.nvlink), new(int64(0))
	reasons := lo.Ternary(clock < maxClockMHz, "sw_thermal", "")
	return trace.GPU{
		Origin: origin, Time: at, IntervalNS: int64(sampleEvery), UUID: c.uuid(), Name: new(cardName),
		BusyPct: percent(&c.busy), MemoryBusyPct: dram,
		SMActivePct: percent(&c.sm), SMOccupancyPct: percent(&c.occupancy), TensorActivePct: percent(&c.tensor), DRAMActivePct: dram,
		WorkSource: new(source), WorkIntervalNS: new(int64(sampleEvery)),
		PowerW: &watts, PowerLimitW: new(powerLimitW), EnergyJ: new(watts * sampleEvery.Seconds()),
		MemoryUsedBytes: new(int64(c.memory.takeTotal(from))), MemoryTotalBytes: new(int64(cardMemoryBytes)),
		TemperatureC: new(math.Round(celsius)), MemoryTemperatureC: new(math.Round(celsius + *dram/5)), SMClockMHz: &clock,
		ThrottleReasons: &reasons, Xids: new(""), ECCCorrected: none, ECCUncorrected: none, RemappedRows: none, RemapState: new("none"),
		PCIeReplays: none, PCIeTXBytesPerS: rate(&c.pcieTX), PCIeRXBytesPerS: rate(&c.pcieRX),
		NVLinkTXBytesPerS: nvlink, NVLinkRXBytesPerS: nvlink, OtherProcesses: none,
	}
}

func transferTime(bytes int64, bytesPerS float64) time.Duration {
	return scale(time.Second, float64(bytes)/bytesPerS)
}

// approach moves a lagging value towards its target for a time.
func approach(value, target float64, elapsed, lag time.Duration) float64 {
	return target + (value-target)*math.Exp(-float64(elapsed)/float64(lag))
}

// meter shares out amounts among the samples whose intervals they fall in.
type meter struct {
	// pending is keyed by the interval's start.
	pending map[time.Duration]float64
	// total is all that has been taken.
	total float64
}

// add spreads amount evenly from start to end, which may be the same.
func (m *meter) add(start, end time.Duration, amount float64) {
	if m.pending == nil {
		m.pending = map[time.Duration]float64{}
	}
	end = max(end, start+1)
	for at := start.Truncate(sampleEvery); at < end; at += sampleEvery {
		m.pending[at] += amount * float64(min(end, at+sampleEvery)-max(start, at)) / float64(end-start)
	}
}

// hold adds a level that lasts from start to end. take then gives its mean.
func (m *meter) hold(start, end time.Duration, level float64) {
	m.add(start, end, level*float64(end-start)/float64(sampleEvery))
}

// take gives the amount in the interval that begins at start.
func (m *meter) take(start time.Duration) float64 {
	amount := m.pending[start]
	delete(m.pending, start)
	m.total += amount
	return amount
}

// takeTotal gives the amount up to the end of that interval.
func (m *meter) takeTotal(start time.Duration) float64 {
	m.take(start)
	return m.total
}
