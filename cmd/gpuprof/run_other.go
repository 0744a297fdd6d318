//go:build !linux || !cgo

package main

import (
	"errors"

	"github.com/gpuprof/gpuprof/tracer/node"
	"github.com/gpuprof/gpuprof/tracer/stacks"
	"github.com/urfave/cli/v2"
)

const abilities = "only reads runs"

func recordingCommands() []*cli.Command {
	missing := func(name string, status int) *cli.Command {
		return &cli.Command{Name: name, Usage: "not in this build", SkipFlagParsing: true, Action: func(*cli.Context) error {
			return cli.Exit("this build only reads runs; to record one, build gpuprof on Linux with a C compiler", status)
		}}
	}
	return []*cli.Command{missing("run", exitNotStarted), missing("attach", exitUsage), missing("slurm", 0), missing("nomad", exitUsage)}
}

func checkRole([]string) error { return nil }

func tryPrivilegedCopy(*node.Report) {}

func stacksOf(int) (*stacks.Result, error) {
	return nil, errors.New("this build only reads runs; name the job's run directory instead of --pid")
}
