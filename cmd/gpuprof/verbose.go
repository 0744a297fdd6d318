package main

import (
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
)

const verboseVariable = "GPUPROF_VERBOSE"

func isNeitherTrueNorFalse(text string) bool {
	_, err := strconv.ParseBool(text)
	return err != nil && strings.TrimSpace(text) != ""
}

// addVerbose gives --verbose to every command that does something itself.
func addVerbose(commands []*cli.Command) []*cli.Command {
	for _, command := range commands {
		if addVerbose(command.Subcommands) != nil || command.SkipFlagParsing || command.Flags == nil {
			continue
		}
		flag := &cli.BoolFlag{Name: "verbose", Usage: "log what gpuprof finds, attaches and writes", EnvVars: []string{verboseVariable}}
		// A word such as yes is no reason to refuse a job.
		isOdd := isNeitherTrueNorFalse(os.Getenv(verboseVariable))
		if isOdd {
			flag.EnvVars = nil
		}
		command.Flags = append(command.Flags[:len(command.Flags):len(command.Flags)], flag)
		command.Before = func(c *cli.Context) error {
			if isOdd {
				warn("cannot use " + verboseVariable + "; give true or false; going on without that setting")
			}
			if c.Bool("verbose") {
				slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})))
				slog.Debug("gpuprof started", "version", c.App.Version, "uid", os.Getuid())
			}
			return nil
		}
	}
	return commands
}
