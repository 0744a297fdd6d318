package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/urfave/cli/v2"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/capture"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// exitNotCaptured is for a job that was asked, and could not.
const exitNotCaptured = 1

func captureCommand() *cli.Command {
	return &cli.Command{
		Name:      "capture",
		Usage:     "run PyTorch's profiler for a few steps of a running job, and report on it",
		UsageText: "gpuprof capture [--steps N] [DIR]",
		Flags: []cli.Flag{
			&cli.Int64Flag{Name: "steps", Value: 3, Usage: "capture `N` steps", EnvVars: variableOf("steps")},
		},
		Action: func(c *cli.Context) error {
			return untilInterrupted(c, func(ctx context.Context, dir string) error {
				result, err := capture.Request(ctx, dir, c.Int64("steps"))
				if err != nil {
					return err
				}
				return showCapture(result, c.App.Writer)
			})
		},
	}
}

func showCapture(result *capture.Result, out io.Writer) error {
	hasSteps := slices.ContainsFunc(result.Parts, func(part trace.Capture) bool { return part.Steps > 0 })
	if part := result.Parts[0]; !hasSteps && part.Problem != nil {
		remedy := ptr.Deref(part.Remedy, "ask again once that has changed")
		return cli.Exit(fmt.Sprintf("nothing was captured: %s; %s", *part.Problem, remedy), exitNotCaptured)
	}
	summary, err := report.Load(result.Dir)
	if err != nil {
		return err
	}
	return summary.WriteText(out)
}
