package sim

import (
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	firstPID     = 1001
	libraryBytes = 600 << 20
	rankRSSBytes = 6 << 30
	logLineBytes = 120
)

// rank is a process's training thread. It queues work on its card and runs
// ahead, until it needs a result.
type rank struct {
	job         *Job
	number, pid int32
	card        *card

	now time.Duration
	// slow and cold multiply the time that its code takes: always, and in this step.
	slow, cold float64
	events     []event.Event
	windows    map[time.Duration]*window
	// unread has the stamps that the hook has yet to read, and readAt is when it last looked.
	unread []stamp
	readAt time.Duration
	// profiler is nil outside the capture. phaseStart is when the open phase began.
	profiler   *profiler
	phaseStart time.Duration
}

func newRank(j *Job, number int32) *rank {
	r := &rank{job: j, number: number, pid: firstPID + number, slow: 1, cold: 1, windows: map[time.Duration]*window{}}
	cooling := 1 + 0.04*j.random.NormFloat64()
	if number == oddRank {
		r.slow, cooling = j.scenario.slowHost, cooling*j.scenario.poorCooling
	}
	r.card = newCard(int(number), cooling)
	return r
}

func (r *rank) emit(e event.Event) { r.emitAt(r.now, e) }

func (r *rank) emitAt(t time.Duration, e event.Event) {
	e.Time, e.PID, e.Thread = int64(t), r.pid, uint32(r.pid)
	r.events = append(r.events, e)
}

// tracedAs has what a trace calls each phase.
var tracedAs = map[event.Activity]struct{ category, name string }{
	event.Fetch:     {"user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"},
	event.Backward:  {"cpu_op", "autograd::engine::evaluate_function: ConvolutionBackward0"},
	event.Optimizer: {"user_annotation", "Optimizer.step#SGD.step"},
}

func (r *rank) mark(kind event.Kind, activity event.Activity) {
	if kind == event.End {
		r.profiler.event(tracedAs[activity].category, tracedAs[activity].name, r.phaseStart, r.now, "")
	}
	r.phaseStart = r.now
	r.markTimed(kind, activity)
}

func (r *rank) release(before time.Duration, emit func(event.Event)) {
	n := 0
	for ; n < len(r.events) && r.events[n].Time < int64(before); n++ {
		emit(r.events[n])
	}
	r.events = slices.Delete(r.events, 0, n)
}

// spend passes time on a CPU.
func (r *rank) spend(d time.Duration) {
	r.job.node.cpu.add(r.now, r.now+d, float64(d))
	r.job.loader.trainersCPU += d
	r.now += d
}

// work runs host code that usually takes d.
func (r *rank) work(d time.Duration) { r.spend(r.job.vary(scale(d, max(r.slow, r.cold)), 0.1)) }

// call makes one call that is counted exactly.
func (r *rank) call(call trace.Call, latency time.Duration) {
	call.Coverage = 1
	event.CountCall(&call, int64(latency))
	r.emit(event.Event{Kind: event.Called, Calls: &call})
	r.spend(latency)
}

func (r *rank) importTorch() {
	r.spend(r.job.vary(800*time.Millisecond, 0.03))
	r.job.node.diskRead.add(0, r.now, libraryBytes/WorldSize)
	r.job.node.rss.add(0, r.now, rankRSSBytes)
	r.card.memory.add(r.now, r.now, contextBytes)
}

func (r *rank) fetch(ready time.Duration) {
	r.mark(event.Begin, event.Fetch)
	r.now = max(r.now, ready)
	r.spend(r.job.vary(250*time.Microsecond, 0.2))
	r.mark(event.End, event.Fetch)
}

func (r *rank) allocate(bytes int64) {
	r.call(trace.Call{API: "cuMemAlloc", Kind: "alloc", Bytes: &bytes}, r.job.vary(900*time.Microsecond, 0.4))
	r.card.memory.add(r.now, r.now, float64(bytes))
}

func (r *rank) copyToCard(bytes int64) {
	called := r.now
	r.call(trace.Call{API: "cuMemcpyHtoDAsync", Kind: "copy", Bytes: &bytes, Direction: new("htod")}, r.job.vary(14*time.Microsecond, 0.3))
	r.card.copy(r.now, bytes, &r.card.pcieRX)
	r.profiler.copied("Memcpy HtoD (Pinned -> Device)", called, r.card.free, transferTime(bytes, pcieBytesPerS), bytes)
}

func (r *rank) collective(api string, bytes int64) {
	r.call(trace.Call{
		API: api, Kind: "collective", Bytes: &bytes, Communicator: new(int32(0)), CommRank: &r.number, CommSize: new(int32(WorldSize)),
	}, r.job.vary(35*time.Microsecond, 0.3))
}

func (r *rank) launch(k kernels) {
	from := r.now
	r.work(k.host)
	r.sampleLaunches(from, r.now, k.count)
	k.device = r.job.vary(k.device, 0.02)
	started, running := max(r.card.free, from), scale(k.device, 1/r.card.speed())
	r.card.run(from, r.now, k)
	r.profiler.kernels(k, [2]time.Duration{from, r.now}, [2]time.Duration{started, r.card.free}, running)
}

// readLoss is loss.item() and a line of log. It is where the card's time shows.
func (r *rank) readLoss() {
	const lossBytes = 4
	r.call(trace.Call{API: "cuMemcpyDtoHAsync", Kind: "copy", Bytes: new(int64(lossBytes)), Direction: new("dtoh")},
		r.job.vary(9*time.Microsecond, 0.2))
	r.card.copy(r.now, lossBytes, &r.card.pcieTX)
	wait := r.card.free - r.now + r.job.vary(6*time.Microsecond, 0.2)
	r.profiler.event("cuda_runtime", "cudaStreamSynchronize", r.now, r.now+wait, "")
	r.call(trace.Call{API: "cuStreamSynchronize", Kind: "sync"}, wait) // CUDA spins, so waiting takes a CPU.
	r.emit(event.Event{Kind: event.Blocked, Activity: event.GPUWait, Duration: int64(wait)})
	r.work(600 * time.Microsecond)
	r.job.node.diskWritten.add(r.now, r.now, logLineBytes)
}
