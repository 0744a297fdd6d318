package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gpuprof/gpuprof/report/watch"
	"github.com/urfave/cli/v2"
)

func watchCommand() *cli.Command {
	return &cli.Command{
		Name:      "watch",
		Usage:     "show a run in the terminal while it is recorded",
		UsageText: "gpuprof watch [DIR]",
		Action: func(c *cli.Context) error {
			return untilInterrupted(c, func(ctx context.Context, dir string) error { return watch.Run(ctx, dir, c.App.Writer) })
		},
	}
}

// untilInterrupted runs a live view of the directory that was named, or of this one.
func untilInterrupted(c *cli.Context, view func(ctx context.Context, dir string) error) error {
	if c.NArg() > 1 {
		return fmt.Errorf("%s takes one directory; name a run, or the directory that holds the runs", c.Command.Name)
	}
	ctx, stop := interruptible(c)
	defer stop()
	return view(ctx, cmp.Or(c.Args().First(), "."))
}
