package demo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gpuprof/gpuprof/tracer/demo/internal/sim"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// diskTimeout is long because no job is waiting.
const diskTimeout = time.Minute

// recorder does with a simulated job's events what a real one does with the probes'.
type recorder struct {
	opts    Options
	job     *sim.Job
	builder *steps.Builder
	writer  *rundir.Writer
	gpuUse  steps.GPUSamples
	trained bool
	start   time.Time

	captures      []captured
	hasCaptured   bool
	before, after []int64
}

func record(ctx context.Context, opts Options, scenario sim.Scenario, origin trace.Origin) error {
	began := time.Now()
	start := began.UTC().Truncate(time.Microsecond)
	if !opts.Live {
		// So that no row is from the future, and samples fall alike in the report's time buckets each time.
		start = time.UnixMicro(start.Add(-opts.Duration).UnixMicro() &^ (1<<29 - 1)).UTC()
	}
	r := &recorder{opts: opts, start: start, job: sim.Start(scenario, opts.Seed, origin, start), builder: steps.NewBuilder(origin, start)}
	r.writer = rundir.NewWriter(opts.Dir, r.describe(nil), func(string) {}) // A failure ends the run, and is its error.
	for r.job.Elapsed()+sim.Tick <= opts.Duration && ctx.Err() == nil && r.writer.Err() == nil {
		if opts.Live && !sleepUntil(ctx, began.Add(r.job.Elapsed()+sim.Tick)) {
			break
		}
		r.deliver(r.job.Advance(r.builder.Add))
		r.writer.SetManifest(r.describe(nil))
		if opts.Live && r.job.Elapsed()%time.Second == sim.Tick {
			r.writer.Feed(opts.Feed)
		}
	}
	return r.finish()
}

func sleepUntil(ctx context.Context, t time.Time) (reached bool) {
	select {
	case <-time.After(time.Until(t)):
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *recorder) deliver(rows trace.Rows) {
	built := r.builder.Take()
	rows.Steps, rows.Spans, rows.Calls = built.Steps, built.Spans, built.Calls
	// The builder releases the ranks' rows in any order, and a seed must fix it.
	slices.SortStableFunc(rows.Steps, func(a, b trace.Step) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.PID, b.PID))
	})
	slices.SortStableFunc(rows.Spans, func(a, b trace.Span) int { return cmp.Compare(a.PID, b.PID) })
	for i := range rows.Steps {
		rows.Steps[i].WorldSize = new(int32(sim.WorldSize))
		r.noteStep(&rows.Steps[i])
	}
	r.readTraces(&rows)
	r.trained = r.trained || len(rows.Steps) > 0
	r.gpuUse.Attach(rows, r.job.CardsOf)
	r.writer.AddOrWait(rows)
	if r.opts.OnRows != nil {
		r.opts.OnRows(rows)
	}
}

func (r *recorder) describe(exit *trace.Exit) trace.Manifest {
	m := r.job.Manifest()
	m.Command = []string{"demo", "--scenario", r.opts.Scenario, "--seed", strconv.FormatUint(r.opts.Seed, 10)}
	m.Exit = exit
	r.describeCaptures(&m)
	for _, p := range r.builder.Progress() {
		p.WorldSize = new(int32(sim.WorldSize))
		m.Ranks = append(m.Ranks, p.Progress)
	}
	slices.SortFunc(m.Ranks, func(a, b trace.Progress) int { return cmp.Compare(a.PID, b.PID) })
	if exit != nil && !r.trained {
		m.Unmeasured = append(m.Unmeasured, trace.Unmeasured{
			ID: "steps", What: "steps and phases",
			Why: "the simulated job was stopped before its first step", Remedy: "let it run for 5 s",
		})
	}
	return m
}

func (r *recorder) finish() error {
	exit := r.job.End(r.builder.Add)
	r.deliver(trace.Rows{})
	r.writer.SetManifest(r.describe(exit))
	manifest := r.writer.Close(diskTimeout)
	if r.opts.Report != nil {
		r.writer.WriteReport(r.opts.Report(manifest))
	}
	if err := r.writer.Err(); err != nil {
		return fmt.Errorf("cannot write to %s: %w; free space there, or name another directory with -o", r.opts.Dir, err)
	}
	return nil
}
