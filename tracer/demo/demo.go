// Package demo writes a simulated run of four GPUs, through the real step builder
// and writer, on any machine. docs/run.md describes the scenarios.
//
// The run says that it is simulated in its manifest, its files and every row.
// Only `gpuprof demo` and tests may import this package.
//
// It is gpuprof's own plumbing, and not meant for users.
package demo

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// shortest leaves time for start-up and a few steps.
	shortest = 5 * time.Second
	longest  = 24 * time.Hour
	// diskTimeout is long because no job is waiting.
	diskTimeout = time.Minute
)

// Options says what to simulate, and where. The functions may be nil.
type Options struct {
	Dir string
	// Scenario is one of Scenarios.
	Scenario string
	// Duration is how long the simulated job runs, from 5 s to 24 h.
	Duration time.Duration
	// Live takes that long, with rows appearing as in a real run. The figures are the same.
	Live bool
	// Seed fixes every figure. Only the run's id and its start differ between runs.
	Seed uint64
	// OnStart is called once Dir has been claimed.
	OnStart func()
	// OnRows sees every row, and must not change it.
	OnRows func(trace.Rows)
	// Feed is called about once a second in a live run, as report.Summary.Feed should be.
	Feed func(m trace.Manifest, afresh bool) (data []byte, whole bool)
	// Report gets the manifest as it ended, and returns the text of report.txt.
	Report func(trace.Manifest) []byte
}

// scenario is the causes of a run's behaviour. Every symptom follows from the model.
type scenario struct {
	name string
	// batch is the images in each rank's batch.
	batch int
	// cpus is how many of the node's CPUs the job may use.
	cpus int
	// slowHost multiplies the time that oddRank's host code takes, and poorCooling
	// the degrees that a watt adds to its card.
	slowHost, poorCooling float64
}

// oddRank is the one that is unlike the others, where one is.
const oddRank = 2

var scenarios = []scenario{
	{name: "healthy", batch: fullBatch, cpus: nodeCPUs, slowHost: 1, poorCooling: 1},
	{name: "input-bound", batch: fullBatch, cpus: 8, slowHost: 1, poorCooling: 1},
	{name: "straggler", batch: fullBatch, cpus: nodeCPUs, slowHost: 6, poorCooling: 1},
	{name: "throttled", batch: fullBatch, cpus: nodeCPUs, slowHost: 1, poorCooling: 3.3},
	{name: "low-work", batch: fullBatch / 8, cpus: nodeCPUs, slowHost: 1, poorCooling: 1},
}

// fill is the batch as a share of one that fills a card.
func (s scenario) fill() float64 { return float64(s.batch) / fullBatch }

// Scenarios lists the scenarios' names, the healthy one first.
func Scenarios() []string { return lo.Map(scenarios, func(s scenario, _ int) string { return s.name }) }

// Run writes a run. If ctx ends first, the job ends there and the run is still
// complete. An error is one line with a cause and a remedy.
func Run(ctx context.Context, opts Options) error {
	chosen := slices.Index(Scenarios(), opts.Scenario)
	if chosen < 0 {
		return fmt.Errorf("there is no scenario %q; use one of %s", opts.Scenario, strings.Join(Scenarios(), ", "))
	}
	if opts.Duration < shortest || opts.Duration > longest {
		return fmt.Errorf("cannot simulate a job of %v; give a duration from 5s to 24h", opts.Duration)
	}
	origin := trace.Origin{RunID: "simulated-" + strings.ToLower(rand.Text()[:12]), Host: "simulated-node"}
	if err := rundir.ClaimSimulated(opts.Dir, origin.RunID); err != nil {
		return err
	}
	if opts.OnStart != nil {
		opts.OnStart()
	}
	return record(ctx, opts, scenarios[chosen], origin)
}

func record(ctx context.Context, opts Options, chosen scenario, origin trace.Origin) error {
	began := time.Now()
	start := began.UTC().Truncate(time.Microsecond)
	if !opts.Live {
		// So that no row is from the future, and samples fall alike in the report's time buckets each time.
		start = time.UnixMicro(start.Add(-opts.Duration).UnixMicro() &^ (1<<29 - 1)).UTC()
	}
	j := startJob(chosen, opts.Seed, origin, start)
	writer := rundir.NewWriter(opts.Dir, j.manifest(), func(string) {}) // A failure ends the run, and is its error.
	deliver := func(rows trace.Rows) {
		writer.AddOrWait(rows)
		if opts.OnRows != nil {
			opts.OnRows(rows)
		}
		writer.SetManifest(j.manifest())
	}
	for j.now+tick <= opts.Duration && ctx.Err() == nil && writer.Err() == nil {
		if opts.Live && !sleepUntil(ctx, began.Add(j.now+tick)) {
			break
		}
		deliver(j.advance())
		if opts.Live && j.now%time.Second == tick {
			writer.Feed(opts.Feed)
		}
	}
	deliver(j.end())
	manifest := writer.Close(diskTimeout)
	if opts.Report != nil {
		writer.WriteReport(opts.Report(manifest))
	}
	if err := writer.Err(); err != nil {
		return fmt.Errorf("cannot write to %s: %w; free space there, or name another directory with -o", opts.Dir, err)
	}
	return nil
}

func sleepUntil(ctx context.Context, t time.Time) (reached bool) {
	select {
	case <-time.After(time.Until(t)):
		return true
	case <-ctx.Done():
		return false
	}
}
