package demo

import (
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

// The training script: an image model under DistributedDataParallel.
const (
	fullBatch  = 256
	imageBytes = 3 * 224 * 224
	labelBytes = 8
	// Gradients are reduced a bucket at a time, while the backward pass goes on.
	buckets     = 8
	bucketBytes = 25 << 20
	modelBytes  = buckets * bucketBytes
	// stateBytes is for weights, gradients and momentum.
	stateBytes = 3 * modelBytes
	// activationBytes is what a full batch needs, for each bucket's layers.
	activationBytes = 7 << 30
	// finalizeTime is the host's, in DDP's callback at the end of the backward pass.
	finalizeTime = 20 * time.Microsecond

	evalEvery   = 100
	evalBatches = 8
)

// kernels is a run of launches: the host's time to make them, and the card's to
// run them at its full clock.
type kernels struct {
	count        int
	host, device time.Duration
	load         load
	operations   []operation
}

var (
	// The passes are for one bucket's layers and a full batch.
	forwardPass  = kernels{38, 1750 * time.Microsecond, 4750 * time.Microsecond, load{sm: 0.77, occupancy: 0.36, tensor: 0.50, dram: 0.32}, forwardOperations}
	backwardPass = kernels{70, 2750 * time.Microsecond, 9500 * time.Microsecond, load{sm: 0.75, occupancy: 0.34, tensor: 0.46, dram: 0.37}, backwardOperations}
	update       = kernels{40, 3 * time.Millisecond, 1500 * time.Microsecond, load{sm: 0.60, occupancy: 0.45, dram: 0.70}, updateOperations}

	// warmUp multiplies the host's time in the first steps, which load and tune kernels.
	warmUp = []float64{38, 22}
)

// filled gives the kernels for a share of a full batch. They get little shorter,
// and leave SMs empty instead.
func (k kernels) filled(share float64) kernels {
	length := 0.65 + 0.35*share
	k.device, k.load = scale(k.device, length), k.load.times(share/length)
	return k
}

func (j *job) startUp() {
	for _, r := range j.ranks {
		r.emit(event.Event{Kind: event.Start, Rank: r.Rank})
		r.spend(j.vary(800*time.Millisecond, 0.03)) // Importing PyTorch.
		j.node.diskRead.add(0, r.now, libraryBytes/worldSize)
		j.node.rss.add(0, r.now, rankRSSBytes)
		r.card.memory.add(r.now, r.now, contextBytes)
		r.allocate(stateBytes)
		r.copyToCard(modelBytes)
		r.collective("ncclBroadcast", modelBytes)
	}
	j.loader.trainersCPU = 0 // Start-up took no CPU from the workers, which begin only now.
	for range prefetch {
		j.orderBatch()
	}
}

func (j *job) iterate() {
	j.train()
	j.steps++
	j.betweenSteps()
	if j.steps%evalEvery != 0 {
		return
	}
	for range evalBatches {
		j.fetch()
		for _, r := range j.ranks {
			j.forward(r)
			r.readLoss()
		}
	}
}

func (j *job) train() {
	for _, r := range j.ranks {
		r.cold = lo.NthOr(warmUp, j.steps, 1)
		// The hook stamps this mark only where no update has come before it.
		if j.steps == 0 {
			r.markTimed(event.Begin, event.ZeroGrad)
		} else {
			r.emit(event.Event{Kind: event.Begin, Activity: event.ZeroGrad})
		}
		r.work(150 * time.Microsecond)
	}
	j.fetch()
	for _, r := range j.ranks {
		began := r.now
		j.forward(r)
		if j.steps == 0 {
			r.readPeak(began, stateBytes+buckets*j.layerBytes())
		}
		r.mark(event.Begin, event.Backward)
	}
	reduced := j.backward()
	for _, r := range j.ranks {
		// DDP makes the card wait for the last all-reduce, and the host goes on.
		r.markTimed(event.Begin, event.Reducing)
		r.card.pass(reduced, 1, spinning)
		r.spend(finalizeTime)
		r.mark(event.End, event.Backward)
		r.readLoss()
		r.mark(event.Begin, event.Optimizer)
		r.launch(update)
		r.readAllocator(stateBytes)
		r.mark(event.End, event.Optimizer)
	}
}

func (j *job) layerBytes() int64 { return int64(activationBytes * j.scenario.fill()) }

func (j *job) forward(r *rank) {
	r.copyToCard(int64(j.scenario.batch) * imageBytes)
	r.copyToCard(int64(j.scenario.batch) * labelBytes)
	for range buckets {
		if j.steps == 0 {
			r.allocate(j.layerBytes())
		}
		r.launch(forwardPass.filled(j.scenario.fill()))
	}
}

// backward returns when the last all-reduce ends. Each needs every rank's
// gradients, which is all that couples the ranks.
func (j *job) backward() (reduced time.Duration) {
	const ringBytes = 2 * bucketBytes * (worldSize - 1) / worldSize
	for range buckets {
		start, lastReduced := reduced, reduced
		for _, r := range j.ranks {
			r.launch(backwardPass.filled(j.scenario.fill()))
			r.collective("ncclAllReduce", bucketBytes)
			start = max(start, r.card.free, r.now)
		}
		reduced = start + transferTime(ringBytes, nvlinkBytesPerS)
		for _, r := range j.ranks {
			r.card.nvlink.add(start, reduced, ringBytes)
			// A rank's kernel starts when its own gradients are ready, and waits for the others'.
			r.profiler.allReduce(r.now-2*launchTime, max(lastReduced, r.card.free, r.now), reduced)
		}
	}
	return reduced
}
