package main

import (
	"log/slog"
	"os"

	"github.com/urfave/cli/v2"
)

// addVerbose gives --verbose to every command that does something itself.
func addVerbose(commands []*cli.Command) []*cli.Command {
	for _, command := range commands {
		if addVerbose(command.Subcommands) != nil || command.SkipFlagParsing || command.Flags == nil {
			continue
		}
		flag := &cli.BoolFlag{Name: "verbose", Usage: "log what gpuprof finds, attaches and writes", EnvVars: []string{"GPUPROF_VERBOSE"}}
		command.Flags = append(command.Flags[:len(command.Flags):len(command.Flags)], flag)
		command.Before = func(c *cli.Context) error {
			if c.Bool("verbose") {
				slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})))
				slog.Debug("gpuprof started", "version", c.App.Version, "uid", os.Getuid())
			}
			return nil
		}
	}
	return commands
}
