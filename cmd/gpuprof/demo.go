package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/demo"
	"github.com/urfave/cli/v2"
)

func demoCommand() *cli.Command {
	return &cli.Command{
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
}

func runDemo(c *cli.Context) error {
	opts, err := demoOptions(c)
	if err != nil {
		return err
	}
	r := runReport{Summary: report.New()}
	opts.OnRows, opts.Feed, opts.Report = r.Add, r.Feed, r.finish
	if opts.Live {
		opts.OnStart = func() {
			warn(fmt.Sprintf("simulating a job for %s, or until Ctrl-C; meanwhile, try `gpuprof watch %s`", c.String("duration"), opts.Dir))
		}
	}
	ctx, stop := interruptible(c)
	defer stop()
	err = demo.Run(ctx, opts)
	_, writeErr := r.text.WriteTo(c.App.Writer)
	if err = cmp.Or(err, writeErr); err == nil {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "\nSimulated run saved in %s\n", opts.Dir)
	}
	return err
}

func demoOptions(c *cli.Context) (opts demo.Options, err error) {
	opts = demo.Options{Scenario: c.String("scenario"), Live: c.Bool("live")}
	if err := noArguments(c, "name a scenario with --scenario, or a directory with -o"); err != nil {
		return opts, err
	}
	if opts.Duration, err = time.ParseDuration(c.String("duration")); err != nil {
		return opts, fmt.Errorf("cannot use --duration %q; give a time with its unit, such as 30s or 5m", c.String("duration"))
	}
	if opts.Seed, err = strconv.ParseUint(c.String("seed"), 10, 64); err != nil {
		return opts, fmt.Errorf("cannot use --seed %q; give a whole number from 0 up", c.String("seed"))
	}
	opts.Dir = cmp.Or(c.String("output"), randomName("gpuprof-simulated-"+opts.Scenario))
	return opts, nil
}
