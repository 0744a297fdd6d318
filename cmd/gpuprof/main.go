// Gpuprof profiles a training job with no change to it. See the README.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	exitUsage = 2
	// exitNotStarted is what env, timeout and docker use for their own failures.
	exitNotStarted = 125
)

var app = &cli.App{
	Name:           "gpuprof",
	Usage:          "profile a training job, with no change to it",
	UsageText:      "gpuprof run -- python train.py\ngpuprof report DIR",
	Version:        describeBuild(),
	Commands:       withDefaults(slices.Concat(recordingCommands, readingCommands, otherCommands)),
	OnUsageError:   usageError(exitUsage),
	ExitErrHandler: func(*cli.Context, error) {},
	Action:         withoutCommand("see `gpuprof --help`"),
}

// readingCommands need no privilege, and build for any system.
var readingCommands = []*cli.Command{
	reportCommand, diffCommand, checkCommand, exportCommand, watchCommand, serveCommand,
	importCommand, captureCommand, stacksCommand, compactCommand,
}

var otherCommands = []*cli.Command{doctorCommand, demoCommand, completionCommand, manCommand}

// withDefaults gives commands what they all share.
func withDefaults(commands []*cli.Command) []*cli.Command {
	for _, command := range commands {
		withDefaults(command.Subcommands)
		command.HideHelpCommand = true
		if command.OnUsageError == nil {
			command.OnUsageError = usageError(exitUsage)
		}
		if command.Flags != nil {
			addVerbose(command)
		}
	}
	return commands
}

// version is set by the Makefile. Without it, Go's own record of the build stands in.
var version string

func describeBuild() string {
	recorded := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		recorded = strings.TrimPrefix(info.Main.Version, "v")
	}
	return fmt.Sprintf("%s, a training profiler (%s/%s, %s, %s; run format %d)",
		cmp.Or(version, recorded), runtime.GOOS, runtime.GOARCH, runtime.Version(), abilities, trace.FormatVersion)
}

func main() {
	err := checkRole(os.Args)
	if err == nil {
		err = app.Run(flagsFirst(os.Args))
	}
	if err != nil && err.Error() != "" {
		warn(err.Error())
	}
	if coder, ok := errors.AsType[cli.ExitCoder](err); ok {
		os.Exit(coder.ExitCode())
	} else if err != nil {
		os.Exit(exitUsage)
	}
}

// warn takes a line that may quote what the user typed.
func warn(line string) { say(redact.Text(line)) }

func say(line string) {
	fmt.Fprintln(os.Stderr, "gpuprof:", strings.ReplaceAll(line, "\n", `\n`))
}

// interruptible ends at Ctrl-C or SIGTERM. A second one kills gpuprof, should the disk have stalled.
func interruptible(c *cli.Context) context.Context {
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}
