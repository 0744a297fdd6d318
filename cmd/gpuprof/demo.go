package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/demo"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/urfave/cli/v2"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:            "demo",
		Usage:           "write a simulated run of four GPUs, and report on it",
		UsageText:       "gpuprof demo [-o DIR] [--scenario NAME] [--live] [--duration 1m] [--seed N]",
		HideHelpCommand: true,
		OnUsageError:    usageError(exitUsage),
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name:        "output",
				Aliases:     []string{"o"},
				Usage:       "write the run to `DIR`",
				DefaultText: "gpuprof-simulated-SCENARIO-XXXX",
				EnvVars:     []string{"GPUPROF_OUTPUT"},
			},
			&cli.StringFlag{
				Name:    "scenario",
				Value:   demo.Scenarios()[0],
				Usage:   "`NAME` of what goes on: " + strings.Join(demo.Scenarios(), ", "),
				EnvVars: []string{"GPUPROF_SCENARIO"},
			},
			&cli.BoolFlag{Name: "live", Usage: "run in real time, until the duration is up or Ctrl-C", EnvVars: []string{"GPUPROF_LIVE"}},
			&cli.StringFlag{
				Name:    "duration",
				Value:   "1m",
				Usage:   "`TIME` for which the simulated job runs, from 5s to 24h",
				EnvVars: []string{"GPUPROF_DURATION"},
			},
			&cli.StringFlag{Name: "seed", Value: "1", Usage: "the same `N` gives the same figures", EnvVars: []string{"GPUPROF_SEED"}},
		},
		Action: runDemo,
	}
}

func runDemo(c *cli.Context) error {
	opts, err := demoOptions(c)
	if err != nil {
		return err
	}
	summary := report.New()
	var text bytes.Buffer
	opts.OnRows, opts.Feed = summary.Add, summary.Feed
	opts.Report = func(manifest trace.Manifest) []byte {
		summary.AddManifest(manifest)
		_ = summary.WriteText(&text)
		return text.Bytes()
	}
	if opts.Live {
		opts.OnStart = func() {
			warn(fmt.Sprintf("simulating a job for %s, or until Ctrl-C; meanwhile, try `gpuprof watch %s`", c.String("duration"), opts.Dir))
		}
	}
	ctx, stop := interruptible(c)
	defer stop()
	err = demo.Run(ctx, opts)
	if _, writeErr := text.WriteTo(c.App.Writer); err == nil {
		err = writeErr
	}
	if err == nil {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "\nSimulated run saved in %s\n", opts.Dir)
	}
	return err
}

func demoOptions(c *cli.Context) (opts demo.Options, err error) {
	opts = demo.Options{Dir: c.String("output"), Scenario: c.String("scenario"), Live: c.Bool("live")}
	if c.Args().Present() {
		return opts, fmt.Errorf("cannot use %q here; name a scenario with --scenario, or a directory with -o", c.Args().First())
	}
	if opts.Duration, err = time.ParseDuration(c.String("duration")); err != nil {
		return opts, fmt.Errorf("cannot use --duration %q; give a time with its unit, such as 30s or 5m", c.String("duration"))
	}
	if opts.Seed, err = strconv.ParseUint(c.String("seed"), 10, 64); err != nil {
		return opts, fmt.Errorf("cannot use --seed %q; give a whole number from 0 up", c.String("seed"))
	}
	if opts.Dir == "" {
		opts.Dir = "gpuprof-simulated-" + opts.Scenario + "-" + strings.ToLower(rand.Text()[:4])
	}
	return opts, nil
}
