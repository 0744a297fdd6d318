//go:build !linux || !cgo

package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/tracer/node"
	"github.com/gpuprof/gpuprof/tracer/stacks"
)

const abilities = "only reads runs"

var recordingCommands = []*cli.Command{
	missing("run", exitNotStarted), missing("attach", exitUsage), missing("slurm", 0), missing("nomad", exitUsage),
}

func missing(name string, status int) *cli.Command {
	return &cli.Command{Name: name, Usage: "not in this build", SkipFlagParsing: true, Action: func(*cli.Context) error {
		return cli.Exit("this build only reads runs; to record one, build gpuprof on Linux with a C compiler", status)
	}}
}

func checkRole([]string) error { return nil }

func examineHere(*cli.Context) (*node.Report, error) { return nil, nil }

func stacksOf(int) (*stacks.Result, error) {
	return nil, errors.New("this build only reads runs; name the job's run directory instead of --pid")
}
