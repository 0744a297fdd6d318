//go:build linux && cgo

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap"
	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"
)

func recordingCommands() []*cli.Command {
	return []*cli.Command{
		{
			Name:            "run",
			Usage:           "profile a command, and exit as it did",
			UsageText:       "gpuprof run [-o DIR] [--probes auto|ebpf|off] [--budget 1%] [--gpus LIST] -- COMMAND...",
			HideHelpCommand: true,
			OnUsageError:    usageError(exitNotStarted),
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write the run to `DIR`", DefaultText: "gpuprof-DATE-TIME-XXXX", EnvVars: []string{"GPUPROF_OUTPUT"}},
				&cli.StringFlag{Name: "probes", Value: "auto", Usage: "`SOURCE` of steps and calls: auto, ebpf or off", EnvVars: []string{"GPUPROF_PROBES"}},
				&cli.StringFlag{Name: "budget", Value: "1%", Usage: "`SHARE` of any thread's time that probes may take; 100% traces every call", EnvVars: []string{"GPUPROF_BUDGET"}},
				&cli.StringFlag{Name: "gpus", Usage: "`LIST` of the job's cards: indices or UUIDs from nvidia-smi -L, all, or none", DefaultText: "those it uses or is given", EnvVars: []string{"GPUPROF_GPUS"}},
				&cli.StringFlag{Name: "dcgm-exporter", Usage: "`URL` of this node's dcgm-exporter, for work figures on cards before Hopper", EnvVars: []string{"GPUPROF_DCGM_EXPORTER"}},
				&cli.StringFlag{Name: "run-id", Usage: "`ID` under which several commands record into one directory", DefaultText: "random", EnvVars: []string{"GPUPROF_RUN_ID"}},
			},
			Action: func(c *cli.Context) error {
				err := run(c)
				if _, ok := errors.AsType[cli.ExitCoder](err); ok {
					return err
				}
				return cli.Exit(err, exitNotStarted)
			},
		},
		{Name: recorder.Command, Hidden: true, Action: func(*cli.Context) error { return recorder.Serve() }},
		{Name: recorder.SamplerCommand, Hidden: true, Action: func(*cli.Context) error { return recorder.ServeGPU() }},
	}
}

// run returns only if the job never started.
func run(c *cli.Context) error {
	request, err := parseRequest(c)
	if err != nil {
		return err
	}
	var recording *recorder.Client
	result, err := wrap.Run(wrap.Options{Command: request.Command, BeforeExec: func(pid int) (err error) {
		request.PID = pid
		recording, err = recorder.Start(request, warn)
		return err
	}})
	if err != nil {
		if recording != nil {
			recording.Discard()
		}
		return err
	}
	_, _ = c.App.ErrWriter.Write(recording.Finish(exitOf(result)))
	result.Exit()
	return nil
}

func parseRequest(c *cli.Context) (recorder.Request, error) {
	request := recorder.Request{
		Command: c.Args().Slice(), Dir: c.String("output"), RunID: c.String("run-id"), Probes: c.String("probes"),
		GPUs: c.String("gpus"), DCGMExporter: c.String("dcgm-exporter"),
	}
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(c.String("budget"), "%")), 64)
	switch {
	case len(request.Command) == 0:
		return request, errors.New("no command to profile; use `gpuprof run -- python train.py`")
	case err != nil || !strings.HasSuffix(c.String("budget"), "%") || !(percent >= 0.01 && percent <= 100):
		return request, fmt.Errorf("cannot use --budget %q; give a percentage from 0.01%% to 100%%, such as 1%%", c.String("budget"))
	case request.Probes != "auto" && request.Probes != "ebpf" && request.Probes != "off":
		return request, fmt.Errorf("there is no source %q in this gpuprof; use --probes auto, ebpf or off", request.Probes)
	case request.RunID != strings.TrimSpace(request.RunID) || !utf8.ValidString(request.RunID):
		return request, fmt.Errorf("cannot use --run-id %q; give UTF-8 text with no white space at either end", request.RunID)
	}
	request.Budget = percent / 100
	switch {
	case request.Dir != "":
	case request.RunID != "":
		request.Dir = "gpuprof-" + strings.ReplaceAll(request.RunID, "/", "_")
	default:
		request.Dir = "gpuprof-" + time.Now().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	}
	return request, nil
}

func exitOf(result wrap.Result) trace.Exit {
	usage := result.Usage
	exit := trace.Exit{WallNS: int64(result.Wall), CPUNS: usage.Utime.Nano() + usage.Stime.Nano(), MaxRSSBytes: usage.Maxrss << 10}
	if !result.Status.Signaled() {
		exit.Code = new(result.Status.ExitStatus())
	} else if name := unix.SignalName(result.Status.Signal()); name != "" {
		exit.Signal = &name
	} else {
		exit.Signal = new(result.Status.Signal().String())
	}
	return exit
}
