package sim

import "time"

const (
	// workers are those of all ranks.
	workers  = 8 * WorldSize
	prefetch = 4
	// An image is read from storage over InfiniBand, and decoded.
	storedImageBytes = 110 << 10
	decodeTime       = 2 * time.Millisecond
)

// loader is the ranks' DataLoaders. Their workers share the CPUs that the
// training threads leave them, so they go at one pace, a few batches ahead.
type loader struct {
	// ready is when each batch that has been asked for is made.
	ready []time.Duration
	// trainersCPU is what the training threads have used since the last was asked for.
	trainersCPU time.Duration
}

// fetch gives every rank its next batch.
func (j *Job) fetch() {
	for _, r := range j.ranks {
		r.fetch(j.loader.ready[0])
	}
	j.orderBatch()
	j.loader.ready = j.loader.ready[1:]
}

func (j *Job) orderBatch() {
	l, images := &j.loader, WorldSize*j.scenario.batch
	start := j.ranks[0].now
	for _, r := range j.ranks {
		start = min(start, r.now)
	}
	if n := len(l.ready); n > 0 {
		start = max(start, l.ready[n-1])
	}
	cpu := j.vary(time.Duration(images)*decodeTime, 0.05)
	end := start + max(cpu/workers, (cpu+l.trainersCPU)/time.Duration(j.scenario.cpus))
	j.node.cpu.add(start, end, float64(cpu))
	// A worker with a batch to make is either running or waiting for a CPU.
	j.node.runQueueWait.add(start, end, max(float64(workers*(end-start)-cpu), 0))
	j.node.dataRead.add(start, end, float64(images*storedImageBytes))
	j.node.portRX.add(start, end, float64(images*storedImageBytes))
	l.ready, l.trainersCPU = append(l.ready, end), 0
}
