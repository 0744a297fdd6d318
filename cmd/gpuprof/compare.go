package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"
	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/report/check"
	"github.com/gpuprof/gpuprof/report/diff"
)

var diffCommand = &cli.Command{
	Name:      "diff",
	Usage:     "set two runs side by side, and say what explains the change",
	UsageText: "gpuprof diff [--format text|json|markdown] BASE RUN",
	Flags:     append(workloadFlags(), formatFlag("text", "json", "markdown")),
	Action: func(c *cli.Context) error {
		workload, err := workloadOf(c)
		if err != nil {
			return err
		} else if c.NArg() != 2 {
			return errors.New("diff takes two runs, each a directory or a JSON report; use `gpuprof diff BASE RUN`")
		}
		return diff.Write(c.App.Writer, diff.Options{
			Base: c.Args().Get(0), Run: c.Args().Get(1), Workload: workload, Format: c.String("format"),
		})
	},
}

// repeated is a flag's values. The library's own would be split at commas, as in 1,000 or in a path.
type repeated []string

func (r *repeated) Set(value string) error {
	*r = append(*r, value)
	return nil
}

func (r *repeated) String() string { return strings.Join(*r, " ") }

func repeatedFlag(name, usage string) cli.Flag {
	usage += "; may be repeated"
	return &cli.GenericFlag{Name: name, Value: &repeated{}, Usage: usage, EnvVars: variableOf(name)}
}

// idleFlag refuses a flag that would check nothing, and so let a run pass unseen.
func idleFlag(c *cli.Context) error {
	typed := lo.CountValuesBy(c.Lineage()[1].Args().Slice(), func(arg string) string {
		flag, _, _ := strings.Cut(arg, "=")
		return strings.Replace(flag, "--", "-", 1)
	})
	for _, name := range []string{"baseline", "tolerance", "max", "min", "limits"} {
		switch {
		case typed["-"+name] == 0:
		case c.Bool("list"):
			return fmt.Errorf("--list checks nothing; leave out either it or --%s", name)
		case strings.TrimSpace(c.String(name)) == "":
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	if typed["-limits"] > 1 {
		return errors.New("--limits takes one file; put all the limits in it")
	}
	return nil
}

var checkCommand = &cli.Command{
	Name:      "check",
	Usage:     "hold a run against limits and baselines: exit 0 pass, 1 fail, 2 bad input, 3 cannot tell",
	UsageText: "gpuprof check [--baseline DIR]... [--tolerance 5%] [--max step.p99=250ms]... [--min gpu.sm_active=40%]... [--limits FILE] DIR...",
	Flags: append(
		workloadFlags(),
		formatFlag("text", "json", "markdown", "junit"),
		repeatedFlag("baseline", "a run directory or a JSON report at `PATH` to compare with"),
		textFlag("tolerance", "5%", "`SHARE` by which steps may be slower than the baseline's"),
		repeatedFlag("max", "an upper limit, as `FIGURE=VALUE`"),
		repeatedFlag("min", "a lower limit, as `FIGURE=VALUE`"),
		textFlag("limits", "", "`FILE` with a limit on each line, such as step.p99 <= 250ms"),
		&cli.BoolFlag{Name: "list", Usage: "list the figures that a limit can name, with their values in a run"},
	),
	Action: func(c *cli.Context) error {
		values := func(name string) []string { return *c.Generic(name).(*repeated) }
		workload, badWorkload := workloadOf(c)
		opts := check.Options{
			Runs: c.Args().Slice(), Baselines: values("baseline"), Max: values("max"), Min: values("min"),
			LimitsFile: c.String("limits"), Tolerance: c.String("tolerance"),
			Workload: workload, Format: c.String("format"),
		}
		if err := cmp.Or(badWorkload, idleFlag(c)); err != nil {
			return err
		} else if c.Bool("list") {
			return check.List(c.App.Writer, opts)
		}
		code, err := check.Run(c.App.Writer, opts)
		if err == nil && code != 0 {
			return cli.Exit("", code)
		}
		return err
	},
}
