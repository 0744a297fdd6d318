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

func newApp() *cli.App {
	others := []*cli.Command{doctorCommand(), demoCommand(), completionCommand(), manCommand()}
	return &cli.App{
		Name:           "gpuprof",
		Usage:          "profile a training job, with no change to it",
		UsageText:      "gpuprof run -- python train.py\ngpuprof report DIR",
		Version:        describeBuild(),
		Commands:       withDefaults(slices.Concat(recordingCommands(), readingCommands(), others)),
		OnUsageError:   usageError(exitUsage),
		ExitErrHandler: func(*cli.Context, error) {},
		Action:         withoutCommand("see `gpuprof --help`"),
	}
}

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
		err = newApp().Run(flagsFirst(os.Args))
	}
	if err != nil {
		if err.Error() != "" {
			warn(err.Error())
		}
		code := exitUsage
		if coder, ok := errors.AsType[cli.ExitCoder](err); ok {
			code = coder.ExitCode()
		}
		os.Exit(code)
	}
}

// warn takes a line that may quote what the user typed.
func warn(line string) { say(redact.Text(line)) }

func say(line string) {
	fmt.Fprintln(os.Stderr, "gpuprof:", strings.ReplaceAll(line, "\n", `\n`))
}

func usageError(code int) cli.OnUsageErrorFunc {
	return func(c *cli.Context, err error, _ bool) error {
		if flag := meantFlag(c.Command, err); flag != "" {
			return cli.Exit(fmt.Sprintf("%v; did you mean --%s?", err, flag), code)
		}
		return cli.Exit(fmt.Sprintf("%v; see `%s --help`", err, c.Command.HelpName), code)
	}
}

// interruptible ends at Ctrl-C or SIGTERM. A second one kills gpuprof, should the disk have stalled.
func interruptible(c *cli.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
