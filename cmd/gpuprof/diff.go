package main

import (
	"cmp"
	"errors"

	"github.com/gpuprof/gpuprof/report/diff"
	"github.com/urfave/cli/v2"
)

func diffCommand() *cli.Command {
	formats := []string{"text", "json", "markdown"}
	return &cli.Command{
		Name:      "diff",
		Usage:     "set two runs side by side, and say what explains the change",
		UsageText: "gpuprof diff [--format text|json|markdown] BASE RUN",
		Flags:     append(workloadFlags(), formatFlag(formats...)),
		Action: func(c *cli.Context) error {
			format, badFormat := formatOf(c, formats...)
			workload, badWorkload := workloadOf(c)
			if err := cmp.Or(badFormat, badWorkload); err != nil {
				return err
			} else if c.NArg() != 2 {
				return errors.New("diff takes two runs, each a directory or a JSON report; use `gpuprof diff BASE RUN`")
			}
			return diff.Write(c.App.Writer, diff.Options{Base: c.Args().Get(0), Run: c.Args().Get(1), Workload: workload, Format: format})
		},
	}
}
