package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gpuprof/gpuprof/report"
	"github.com/urfave/cli/v2"
)

func reportCommand() *cli.Command {
	return &cli.Command{
		Name:            "report",
		Usage:           "report on a finished, running or killed run",
		UsageText:       "gpuprof report [--format text|json] DIR...",
		HideHelpCommand: true,
		OnUsageError:    usageError(exitUsage),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "format", Value: "text", Usage: "`text` or json", EnvVars: []string{"GPUPROF_FORMAT"}},
		},
		Action: func(c *cli.Context) error {
			format, dirs, err := trailingFormat(c.String("format"), c.Args().Slice())
			switch {
			case err != nil:
				return err
			case format != "text" && format != "json":
				return fmt.Errorf("unknown format %q; use --format text or json", format)
			case len(dirs) == 0:
				return errors.New("no run directory given; use `gpuprof report DIR`")
			}
			summary, err := report.Load(dirs...)
			if err != nil {
				return err
			}
			if format == "json" {
				return summary.WriteJSON(c.App.Writer)
			}
			return summary.WriteText(c.App.Writer)
		},
	}
}

// trailingFormat takes --format from after a directory, where people add it to
// their last command and where the flag parser has stopped looking.
func trailingFormat(format string, args []string) (_ string, dirs []string, _ error) {
	for i := 0; i < len(args); i++ {
		switch value, joined := strings.CutPrefix(args[i], "--format="); {
		case joined:
			format = value
		case args[i] == "--format" && i+1 < len(args):
			i++
			format = args[i]
		case i > 0 && strings.HasPrefix(args[i], "-"):
			return "", nil, fmt.Errorf("cannot use %s here; see `gpuprof report --help`", args[i])
		default:
			dirs = append(dirs, args[i])
		}
	}
	return format, dirs, nil
}
