//go:build !linux || !cgo

package main

import "github.com/urfave/cli/v2"

func recordingCommands() []*cli.Command {
	return []*cli.Command{{
		Name:            "run",
		Usage:           "profile a command (not in this build)",
		SkipFlagParsing: true,
		Action: func(*cli.Context) error {
			return cli.Exit("this build only reads runs; to record one, build gpuprof on Linux with a C compiler", exitNotStarted)
		},
	}}
}
