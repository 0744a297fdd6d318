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

	"github.com/gpuprof/gpuprof/tracer/demo/internal/sim"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// shortest leaves time for start-up and a few steps.
	shortest = 5 * time.Second
	longest  = 24 * time.Hour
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

// Scenarios lists the scenarios' names, the healthy one first.
func Scenarios() (names []string) {
	for _, s := range sim.Scenarios {
		names = append(names, s.Name)
	}
	return names
}

// Run writes a run. If ctx ends first, the job ends there and the run is still
// complete. An error is one line with a cause and a remedy.
func Run(ctx context.Context, opts Options) error {
	scenario := slices.Index(Scenarios(), opts.Scenario)
	if scenario < 0 {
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
	return record(ctx, opts, sim.Scenarios[scenario], origin)
}
