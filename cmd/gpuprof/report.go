package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/fleet"
	"github.com/gpuprof/gpuprof/report/store"
)

var reportCommand = &cli.Command{
	Name:  "report",
	Usage: "report on a finished, running or killed run, or add up many",
	UsageText: "gpuprof report [--format text|json|markdown|html] [--attempt N] [--rank R] [--steps A:B] DIR...\n" +
		"gpuprof report --job ID [--store DIR] [--format short]\n" +
		"gpuprof report --by user|account|partition|job|finding|node|card [--since TIME] [--store DIR | DIR...]",
	Flags: append(
		workloadFlags(),
		formatFlag("text", "json", "markdown", "html", "short"),
		&cli.IntFlag{
			Name:        "attempt",
			Usage:       "report only on attempt `N` of a job that was started several times",
			DefaultText: "all together",
			EnvVars:     variableOf("attempt"),
		},
		// GPUPROF_STEPS is export's and capture's, so these have no variables.
		&cli.StringFlag{Name: "rank", Usage: "report only on rank `R`"},
		&cli.StringFlag{Name: "steps", Usage: "report only on steps `A:B`, where B is not included"},
		textFlag("by", "", "add up the store's jobs, or the runs in and below the directories, by `KEY`: "+
			"user, account, partition, job, finding, node or card"),
		&cli.StringFlag{
			Name:  "since",
			Usage: "with --by, leave out what ended before a date or over a `TIME` ago, such as 30d",
		},
		&cli.StringFlag{Name: "job", Usage: "report on the scheduler's job `ID`, from the store"},
		&cli.StringFlag{Name: "cluster", Usage: "with --job, look only at the jobs of cluster `NAME`"},
		&cli.StringFlag{Name: "uid", Usage: "with --job, look only at the jobs of user `NUMBER`"},
		storeFlag,
		configFlag,
	),
	Action: writeReport,
}

func writeReport(c *cli.Context) error {
	format := c.String("format")
	workload, err := workloadOf(c)
	switch {
	case err != nil:
		return err
	case c.IsSet("since") && !c.IsSet("by"):
		return errors.New("--since chooses among many jobs; add --by user, or leave it out")
	case c.IsSet("job"):
		return reportJob(c, format)
	case format == "short":
		return errors.New("--format short is for a job in the store; add --job ID")
	case !c.Args().Present() && !c.IsSet("by"):
		return errors.New("no run directory given; use `gpuprof report DIR`, or `gpuprof report --job ID`")
	case c.IsSet("by") && format == "html":
		return errors.New("--by has no HTML form; use --format text, json or markdown")
	case c.IsSet("by") && c.IsSet("attempt"):
		return errors.New("--by adds up whole runs; leave out --attempt")
	case (c.IsSet("by") || c.IsSet("attempt")) && (c.IsSet("rank") || c.IsSet("steps")):
		return errors.New("--rank and --steps choose from one whole run; leave out --by and --attempt")
	case c.IsSet("by"):
		return reportMany(c, format)
	}
	s, err := load(c)
	if err != nil {
		return err
	}
	s.SetWorkload(workload)
	writers := map[string]func(io.Writer) error{
		"text": s.WriteText, "json": s.WriteJSON, "markdown": s.WriteMarkdown, "html": s.WriteHTML,
	}
	return writers[format](c.App.Writer)
}

func load(c *cli.Context) (*report.Summary, error) {
	dirs := c.Args().Slice()
	switch rank, err := strconv.ParseUint(c.String("rank"), 10, 31); {
	case c.IsSet("attempt"):
		return report.LoadAttempt(c.Int("attempt"), dirs...)
	case c.IsSet("rank") && err != nil:
		return nil, cannotUse("--rank", c.String("rank"), "one rank's number")
	case c.IsSet("rank"):
		return report.LoadPart(new(int32(rank)), c.String("steps"), dirs...)
	case c.String("steps") != "":
		return report.LoadPart(nil, c.String("steps"), dirs...)
	}
	return report.Load(dirs...)
}

func reportJob(c *cli.Context, format string) error {
	if c.Args().Present() || slices.ContainsFunc([]string{"by", "attempt", "rank", "steps"}, c.IsSet) {
		return errors.New("--job reports on one whole job; leave out --by, or give its run directory instead")
	}
	dir, err := storeOf(c)
	if err != nil {
		return err
	}
	return store.Write(c.App.Writer, store.Options{
		Store: dir, Job: c.String("job"), Cluster: c.String("cluster"), UID: c.String("uid"), Format: format,
	})
}

func reportMany(c *cli.Context, format string) error {
	since, err := parseSince("--since", c.String("since"), time.Now())
	opts := fleet.Options{Dirs: c.Args().Slice(), By: strings.ToLower(c.String("by")), Since: since, Format: format}
	if err == nil && len(opts.Dirs) == 0 {
		if opts.Store, err = storeOf(c); err != nil {
			err = fmt.Errorf("no directory of runs is given, and %w", err)
		}
	}
	if err != nil {
		return err
	}
	return fleet.Write(c.App.Writer, opts)
}
