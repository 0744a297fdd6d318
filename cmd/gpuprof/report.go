package main

import (
	"cmp"
	"errors"
	"io"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/fleet"
	"github.com/urfave/cli/v2"
)

func reportCommand() *cli.Command {
	formats := []string{"text", "json", "markdown", "html"}
	return &cli.Command{
		Name:      "report",
		Usage:     "report on a finished, running or killed run, or add up many",
		UsageText: "gpuprof report [--format text|json|markdown|html] [--attempt N] DIR...\ngpuprof report --by user|job DIR...",
		Flags: append(
			workloadFlags(),
			formatFlag(formats...),
			&cli.IntFlag{
				Name:        "attempt",
				Usage:       "report only on attempt `N` of a job that was started several times",
				DefaultText: "all together",
				EnvVars:     []string{"GPUPROF_ATTEMPT"},
			},
			&cli.StringFlag{
				Name:    "by",
				Usage:   "add up the runs in and below the directories, by `user` or job",
				EnvVars: []string{"GPUPROF_BY"},
			},
		),
		Action: func(c *cli.Context) error {
			format, badFormat := formatOf(c, formats...)
			workload, badWorkload := workloadOf(c)
			switch err := cmp.Or(badFormat, badWorkload); {
			case err != nil:
				return err
			case !c.Args().Present():
				return errors.New("no run directory given; use `gpuprof report DIR`")
			case c.IsSet("by") && format == "html":
				return errors.New("--by has no HTML form; use --format text, json or markdown")
			case c.IsSet("by") && c.IsSet("attempt"):
				return errors.New("--by adds up whole runs; leave out --attempt")
			case c.IsSet("by"):
				return fleet.Write(c.App.Writer, fleet.Options{Dirs: c.Args().Slice(), By: c.String("by"), Format: format})
			}
			load := report.Load
			if c.IsSet("attempt") {
				load = func(dirs ...string) (*report.Summary, error) { return report.LoadAttempt(c.Int("attempt"), dirs...) }
			}
			s, err := load(c.Args().Slice()...)
			if err != nil {
				return err
			}
			s.SetWorkload(workload)
			return map[string]func(io.Writer) error{"text": s.WriteText, "json": s.WriteJSON, "markdown": s.WriteMarkdown, "html": s.WriteHTML}[format](
				c.App.Writer)
		},
	}
}
