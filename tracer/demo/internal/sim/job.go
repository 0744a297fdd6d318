// Package sim simulates a data-parallel training job on a node with four GPUs.
// It makes what the real sources make: events for the step builder, and samples.
//
// Times are since the job's start. Nothing here reads a clock, so a seed fixes
// every figure.
package sim

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Tick is how far Advance moves the job.
const Tick = 250 * time.Millisecond

const (
	WorldSize   = 4
	sampleEvery = time.Second
	// source is how everything was measured.
	source = "simulated"
)

// Job is a job that is running. Its ranks are worked out a whole step at a time,
// ahead of now, and what they did is handed over as now passes it.
type Job struct {
	scenario Scenario
	origin   trace.Origin
	start    time.Time
	random   *rand.Rand

	now    time.Duration
	steps  int
	node   node
	loader loader
	ranks  []*rank
	// Traces are for the recorder to take, each once its time has come.
	Traces []Trace
}

// Start starts a job whose time zero is start.
func Start(scenario Scenario, seed uint64, origin trace.Origin, start time.Time) *Job {
	j := &Job{scenario: scenario, origin: origin, start: start, random: rand.New(rand.NewPCG(seed, 0))}
	for number := range int32(WorldSize) {
		j.ranks = append(j.ranks, newRank(j, number))
	}
	j.startUp()
	return j
}

// Elapsed is how long the job has run.
func (j *Job) Elapsed() time.Duration { return j.now }

// CardsOf gives the UUID of a rank's card.
func (j *Job) CardsOf(pid int32) []string { return []string{j.ranks[pid-firstPID].card.uuid()} }

// Advance runs the job for a Tick. It emits that time's events, and returns the
// rows that do not come from the step builder.
func (j *Job) Advance(emit func(event.Event)) (rows trace.Rows) {
	j.now += Tick
	for slices.ContainsFunc(j.ranks, func(r *rank) bool { return min(r.now, r.card.free) < j.now }) {
		j.iterate()
	}
	for _, r := range j.ranks {
		r.release(j.now, emit)
		rows.Windows = append(rows.Windows, r.takeWindow(j.now-Tick))
	}
	emit(event.Event{Kind: event.Tick, Time: int64(j.now)})
	if j.now%sampleEvery == 0 {
		for _, r := range j.ranks {
			rows.GPU = append(rows.GPU, r.card.sample(j.origin, j.wallTime(j.now), j.now-sampleEvery))
		}
		rows.Host, rows.Ports = []trace.Host{j.sampleHost()}, []trace.Port{j.samplePort()}
	}
	return rows
}

// End stops the job where it is.
func (j *Job) End(emit func(event.Event)) *trace.Exit {
	for _, r := range j.ranks {
		r.exit(j.now, emit)
	}
	return &trace.Exit{Code: new(0), WallNS: int64(j.now), CPUNS: j.cpuTime(), MaxRSSBytes: int64(j.node.rss.total) / WorldSize}
}

func (j *Job) wallTime(t time.Duration) time.Time { return j.start.Add(t) }

// vary draws from a log-normal distribution around usual.
func (j *Job) vary(usual time.Duration, spread float64) time.Duration {
	return scale(usual, math.Exp(spread*j.random.NormFloat64()))
}

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }
