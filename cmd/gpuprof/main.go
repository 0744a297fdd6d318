// Gpuprof profiles a training job with no change to it. See the README.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/tracer/redact"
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
		Commands:       addVerbose(slices.Concat(recordingCommands(), readingCommands(), others)),
		OnUsageError:   usageError(exitUsage),
		ExitErrHandler: func(*cli.Context, error) {},
		Action:         withoutCommand("see `gpuprof --help`"),
	}
}

func main() {
	err := checkRole(os.Args)
	if err == nil {
		app := newApp()
		ignoreEmptyVariables(app.Commands)
		err = app.Run(flagsFirst(os.Args))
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

// ignoreEmptyVariables takes NAME= as unset, as templates and job files write it. The job still gets the variable.
func ignoreEmptyVariables(commands []*cli.Command) {
	// An empty token is more likely a secret that went missing.
	isEmpty := func(name string) bool { return strings.TrimSpace(os.Getenv(name)) == "" && name != tokenVariable }
	isSet := func(name string) bool { _, set := os.LookupEnv(name); return set }
	for _, command := range commands {
		for _, flag := range command.Flags {
			// Each kind of flag is a type of its own, with no method for this.
			if variables := reflect.ValueOf(flag).Elem().FieldByName("EnvVars"); variables.Len() == 1 {
				if name := variables.Index(0).String(); isSet(name) && isEmpty(name) {
					variables.SetZero()
				}
			}
		}
		ignoreEmptyVariables(command.Subcommands)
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
