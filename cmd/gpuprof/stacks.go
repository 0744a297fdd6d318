package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/tracer/stacks"
)

func stacksCommand() *cli.Command {
	return &cli.Command{
		Name:      "stacks",
		Usage:     "show where each rank of a running job is now, with like ones together",
		UsageText: "gpuprof stacks [--pid N | DIR]",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "pid", Usage: "read process `N` and its descendants, which need not be recorded"},
			formatFlag("text", "json"),
		},
		Action: func(c *cli.Context) error {
			format, err := formatOf(c, "text", "json")
			if err != nil {
				return err
			}
			return untilInterrupted(c, func(ctx context.Context, dir string) error {
				result, err := readStacks(ctx, c, dir)
				switch {
				case err != nil:
					return err
				case format == "json":
					return json.NewEncoder(c.App.Writer).Encode(result)
				}
				return showStacks(c.App.Writer, result)
			})
		},
	}
}

func readStacks(ctx context.Context, c *cli.Context, dir string) (*stacks.Result, error) {
	if !c.IsSet("pid") {
		return stacks.Request(ctx, dir)
	}
	if c.Args().Present() {
		return nil, errors.New("stacks takes one job; name it with either --pid N or its run's directory")
	}
	pid, err := parsePID(c.String("pid"))
	if err != nil {
		return nil, err
	}
	return stacksOf(pid)
}

func showStacks(out io.Writer, result *stacks.Result) error {
	var lines []string
	if result.AtHang {
		lines = append(lines, "The job has ended. When it was found to hang:", "")
	}
	for _, group := range result.Groups {
		lines = append(lines, group.Summary())
		for _, frame := range slices.Backward(group.Frames) {
			lines = append(lines, fmt.Sprintf("    %s (%s:%d)", frame.Function, frame.File, frame.Line))
		}
		lines = append(lines, "")
	}
	if len(result.Silent) > 0 {
		lines = append(lines, "No answer came from "+strings.Join(result.Silent, ", ")+".", "")
	}
	_, err := io.WriteString(out, ansi.Strip(strings.Join(lines, "\n")))
	return err
}
