package demo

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
	// readEvery is the hook's least time between two looks at its CUDA events.
	readEvery = 50 * time.Millisecond
	// Launches are seen only in one window a tick, at a random place in it.
	launchAPI    = "cuLaunchKernel"
	windowLength = 3 * time.Millisecond
	coverage     = float64(windowLength) / float64(tick)
)

// rank is a process's training thread. It queues work on its card and runs
// ahead, until it needs a result.
type rank struct {
	trace.Process
	job  *job
	card *card

	now time.Duration
	// slow and cold multiply the time that its code takes: always, and in this step.
	slow, cold float64
	events     []event.Event
	reserved   int64
	windows    map[time.Duration]*trace.Window
	// unread has the lags that the hook has yet to read, and readAt is when it last looked.
	unread []event.Event
	readAt time.Duration
	// profiler is nil outside the capture. phaseStart is when the open phase began.
	profiler   *profiler
	phaseStart time.Duration
	// saved has the capture's trace from savedAt, until it has been read.
	saved   []byte
	savedAt time.Duration
}

func newRank(j *job, number int32) *rank {
	r := &rank{job: j, slow: 1, cold: 1, windows: map[time.Duration]*trace.Window{}}
	r.Process = trace.Process{Origin: j.origin, PID: firstPID + number, Rank: &number}
	cooling := 1 + 0.04*j.random.NormFloat64()
	if number == oddRank {
		r.slow, cooling = j.scenario.slowHost, cooling*j.scenario.poorCooling
	}
	r.card = &card{index: int(number), degreesPerWatt: cooling * degreesPerWatt}
	r.card.celsius = inletC + idlePowerW*r.card.degreesPerWatt
	return r
}

func (r *rank) emit(e event.Event) { r.emitAt(r.now, e) }

func (r *rank) emitAt(t time.Duration, e event.Event) {
	e.Time, e.PID, e.Thread = int64(t), r.PID, uint32(r.PID)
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

// markTimed sends a mark with a CUDA event, which the card reaches when it has run all that was queued before it.
// Steps here are long enough for the hook's budget to cover every mark.
func (r *rank) markTimed(kind event.Kind, activity event.Activity) {
	if r.now-r.readAt > readEvery {
		r.readAt = r.now
		for ; len(r.unread) > 0 && reachedAt(r.unread[0]) <= r.now; r.unread = r.unread[1:] {
			r.emit(r.unread[0])
		}
	}
	lag := float64(max(r.card.free-r.now, 0))
	r.unread = append(r.unread, event.Event{Kind: event.Reading, Name: trace.GPULag, At: int64(r.now), Value: lag})
	r.emit(event.Event{Kind: kind, Activity: activity, Timed: true})
}

func reachedAt(lag event.Event) time.Duration { return time.Duration(lag.At + int64(lag.Value)) }

// exit sends the hook's last readings. The rank has been worked out beyond now, so some are among its unsent events.
func (r *rank) exit() {
	for _, e := range slices.Concat(r.events, r.unread) {
		if e.Name == trace.GPULag && reachedAt(e) < r.job.now {
			e.Time, e.PID, e.Thread = int64(r.job.now), r.PID, uint32(r.PID)
			r.job.builder.Add(e)
		}
	}
	r.job.builder.Add(event.Event{Kind: event.Exit, PID: r.PID, Time: int64(r.job.now)})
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

func (r *rank) allocate(bytes int64) {
	r.call(trace.Call{API: "cuMemAlloc", Kind: "alloc", Bytes: &bytes}, r.job.vary(900*time.Microsecond, 0.4))
	r.card.memory.add(r.now, r.now, float64(bytes))
	r.reserved += bytes
}

func (r *rank) read(name string, at time.Duration, value int64) {
	r.emit(event.Event{Kind: event.Reading, Name: name, At: int64(at), Value: float64(value)})
}

// readAllocator sends what the hook does at a step's end.
func (r *rank) readAllocator(allocated int64) {
	r.read("allocated_bytes", r.now, allocated)
	r.read("reserved_bytes", r.now, r.reserved)
	r.read("retries_so_far", r.now, 0)
	r.read("frees_so_far", r.now, 0)
}

// readPeak sends one that has been reached since a mark.
func (r *rank) readPeak(mark time.Duration, peak int64) {
	const limit = cardMemoryBytes - contextBytes
	r.read("peak_reserved_bytes", mark+1, r.reserved)
	r.read("outside_bytes", mark+1, contextBytes)
	r.read("limit_bytes", mark+1, limit)
	r.read("headroom_bytes", mark+1, limit-peak)
	r.read("peak_allocated_bytes", mark+1, peak)
}

func (r *rank) copyToCard(bytes int64) {
	called := r.now
	r.call(trace.Call{API: "cuMemcpyHtoDAsync", Kind: "copy", Bytes: &bytes, Direction: new("htod")}, r.job.vary(14*time.Microsecond, 0.3))
	r.card.copy(r.now, bytes, &r.card.pcieRX)
	r.profiler.copied("Memcpy HtoD (Pinned -> Device)", called, r.card.free, transferTime(bytes, pcieBytesPerS), bytes)
}

func (r *rank) collective(api string, bytes int64) {
	r.call(trace.Call{
		API: api, Kind: "collective", Bytes: &bytes, Communicator: new(int32(0)), CommRank: r.Rank, CommSize: new(int32(worldSize)),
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

// windowOf is the window of the tick that holds t.
func (r *rank) windowOf(t time.Duration) *trace.Window {
	from := t.Truncate(tick)
	if r.windows[from] == nil {
		start := from + scale(tick-windowLength, r.job.random.Float64()).Truncate(time.Microsecond)
		r.windows[from] = &trace.Window{
			Process: r.Process, Start: r.job.start.Add(start), DurationNS: int64(windowLength), PeriodNS: int64(tick),
			API: launchAPI,
		}
	}
	return r.windows[from]
}

func (r *rank) takeWindow(from time.Duration) trace.Window {
	w := r.windowOf(from)
	w.EstimatedCount = float64(w.Count) / coverage
	delete(r.windows, from)
	return *w
}

// sampleLaunches counts those of n evenly spaced launches that fall in a window.
func (r *rank) sampleLaunches(from, to time.Duration, n int) {
	var w *trace.Window
	var opens time.Duration
	var seen *trace.Call
	for i := range n {
		t := from + (to-from)*time.Duration(i)/time.Duration(n)
		if w == nil || t >= opens.Truncate(tick)+tick {
			w, seen = r.windowOf(t), nil
			opens = w.Start.Sub(r.job.start)
		}
		if t < opens || t >= opens+windowLength {
			continue
		}
		if seen == nil {
			seen = &trace.Call{API: launchAPI, Kind: "launch", Coverage: coverage}
			r.emitAt(t, event.Event{Kind: event.Called, Calls: seen, Sampled: true})
		}
		event.CountCall(seen, int64(r.job.vary(5*time.Microsecond, 0.3)))
		w.Count++
	}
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
