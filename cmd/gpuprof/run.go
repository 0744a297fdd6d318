//go:build linux && cgo

package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/samber/lo"
	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/launch"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap"
	"github.com/gpuprof/gpuprof/wrap/job"
	"github.com/gpuprof/gpuprof/wrap/preload"
)

const abilities = "records and reads runs"

var recordingCommands = []*cli.Command{
	runCommand,
	attachCommand,
	slurmCommand,
	nomadCommand,
	ownCommand(protocol.RecorderCommand, func([]string) error { return recorder.Serve() }),
	ownCommand(protocol.SamplerCommand, func([]string) error { return recorder.ServeGPU() }),
	helperCommand(protocol.HelperCommand),
	helperCommand(protocol.ReporterCommand),
	helperCommand(protocol.StacksCommand),
}

var runCommand = &cli.Command{
	Name:  "run",
	Usage: "profile a command, and exit as it did",
	UsageText: "gpuprof run [-o DIR] [--capture A:B|auto] " +
		"[--phase PHASE=MODULE:FUNCTION]... [--range MODULE:FUNCTION]... -- COMMAND...",
	OnUsageError: usageError(exitNotStarted),
	Flags: append(
		recordingFlags("auto, ebpf, python or off"),
		listFlag("phase", "mark a Python function, as `PHASE=MODULE:FUNCTION`, "+
			"where PHASE is data, eval, checkpoint, step or another"),
		listFlag("range",
			"time each call of a Python function, in a loader's workers too, as `MODULE:FUNCTION`"),
		flagWithDefault("capture", "off",
			"`STEPS` to run PyTorch's profiler for: A:B for A to B-1, auto, or off"),
		flagWithDefault("device-timing", "on", "turn the timing of steps on the GPU's clock `on|off`"),
		textFlag("user", "", "as root, run the job and write the files as `NAME`"),
	),
	Action: func(c *cli.Context) error {
		err := run(c)
		if _, ok := errors.AsType[cli.ExitCoder](err); ok {
			return err
		}
		return cli.Exit(err, exitNotStarted)
	},
}

func helperCommand(role string) *cli.Command {
	return ownCommand(role, func(args []string) error { return recorder.ServeHelper(role, args) })
}

// ownCommand is one that only gpuprof runs.
func ownCommand(name string, serve func(args []string) error) *cli.Command {
	return &cli.Command{
		Name: name, Hidden: true, HideHelp: true, SkipFlagParsing: true,
		Action: func(c *cli.Context) error { return serve(c.Args().Slice()) },
	}
}

// run returns only if the job never started.
func run(c *cli.Context) error {
	launched := launch.Current()
	request, err := parseRequest(c, !launched.IsByHand())
	if err != nil {
		return err
	}
	request.Command, request.Phases = c.Args().Slice(), c.StringSlice("phase")
	request.Ranges, request.Capture = c.StringSlice("range"), c.String("capture")
	if len(request.Command) == 0 {
		return errors.New("no command to profile; use `gpuprof run -- python train.py`")
	}
	recording, err := newRecording(c, request)
	if err == nil && c.String("user") != "" {
		err = recording.BecomeUser(c.String("user"), request.Probes == "auto" || request.Probes == "ebpf")
	}
	if err != nil {
		return err
	}
	// Only now, since --user changes HOME.
	follow(&request, launched.Plan(request.Dir, request.RunID))
	request.Job = job.Identify(os.Environ())
	spare := preload.NewSpare()
	result, err := wrap.Run(request.Command, func(pid int) ([]string, error) {
		request.PID, request.HookSpare = pid, spare.Path
		variables, err := recording.Start(request)
		spare.Fill(variables)
		return variables, err
	})
	spare.Close()
	if err != nil {
		recording.Discard()
		return err
	}
	_, _ = c.App.ErrWriter.Write(recording.Finish(exitOf(result)))
	result.Exit()
	return nil
}

func exitOf(result wrap.Result) trace.Exit {
	usage := result.Usage
	exit := trace.Exit{WallNS: int64(result.Wall), CPUNS: usage.Utime.Nano() + usage.Stime.Nano(), MaxRSSBytes: usage.Maxrss << 10}
	exit.StopSignal = lo.EmptyableToPtr(unix.SignalName(result.StopSignal))
	if signal := result.Status.Signal(); result.Status.Signaled() {
		exit.Signal = new(cmp.Or(unix.SignalName(signal), signal.String()))
	} else {
		exit.Code = new(result.Status.ExitStatus())
	}
	return exit
}
