package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/demo"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var demoCommand = &cli.Command{
	Name:      "demo",
	Usage:     "write a simulated run of four GPUs, and report on it",
	UsageText: "gpuprof demo [-o DIR] [--scenario NAME] [--live] [--duration 1m] [--seed N]",
	Flags: []cli.Flag{
		outputFlag("gpuprof-simulated-SCENARIO-XXXX"),
		flagWithDefault("scenario", demo.Scenarios()[0],
			"`NAME` of what goes on: "+strings.Join(demo.Scenarios(), ", ")),
		switchFlag("live", "run in real time, until the duration is up or Ctrl-C"),
		flagWithDefault("duration", "1m", "`TIME` for which the simulated job runs, from 5s to 24h"),
		flagWithDefault("seed", "1", "the same `N` gives the same figures"),
	},
	Action: runDemo,
}

func runDemo(c *cli.Context) error {
	duration, badDuration := time.ParseDuration(c.String("duration"))
	seed, badSeed := strconv.ParseUint(c.String("seed"), 10, 64)
	switch {
	case c.Args().Present():
		return noArguments(c, "name a scenario with --scenario, or a directory with -o")
	case badDuration != nil:
		return cannotUse("--duration", c.String("duration"), aDuration)
	case badSeed != nil:
		return cannotUse("--seed", c.String("seed"), "a whole number from 0 up")
	}
	opts := demo.Options{Scenario: c.String("scenario"), Live: c.Bool("live"), Duration: duration, Seed: seed}
	opts.Dir = cmp.Or(c.String("output"), randomName("gpuprof-simulated-"+opts.Scenario))
	r := runReport{Summary: report.New()}
	opts.OnRows, opts.Feed, opts.Report = r.Add, r.Feed, r.finish
	if opts.Live {
		opts.OnStart = func() {
			warn(fmt.Sprintf("simulating a job for %s, or until Ctrl-C; meanwhile, try `gpuprof watch %s`", c.String("duration"), opts.Dir))
		}
	}
	err := demo.Run(interruptible(c), opts)
	_, writeErr := r.text.WriteTo(c.App.Writer)
	if err = cmp.Or(err, writeErr); err == nil {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "\nSimulated run saved in %s\n", opts.Dir)
	}
	return err
}

func randomName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:4]) }

// runReport is made from the rows of a run as this process writes them.
type runReport struct {
	*report.Summary
	text bytes.Buffer
}

// finish gives the text of report.txt.
func (r *runReport) finish(manifest trace.Manifest) []byte {
	r.AddManifest(manifest)
	_ = r.WriteText(&r.text)
	return r.text.Bytes()
}
