//go:build linux && cgo

package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/launch"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/cmd/internal/setting"
	"github.com/gpuprof/gpuprof/tracer"
)

const recorderVariable = "GPUPROF_RECORDER"

// journalVariable is for developers. If it is 1, the run keeps what the tests need to replay it.
const journalVariable = "GPUPROF_DEV_JOURNAL"

// An empty value means the default too, as a script's --budget "$BUDGET" does.
const defaultProbes, defaultBudget = "auto", "1%"

var checkRole = recorder.CheckRole

// recordingFlags are those that run and attach share.
func recordingFlags(sources string) []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{
			Name:        "output",
			Aliases:     []string{"o"},
			Usage:       "write the run to `DIR`",
			DefaultText: "gpuprof-DATE-TIME-XXXX",
			EnvVars:     []string{"GPUPROF_OUTPUT"},
		},
		&cli.StringFlag{
			Name:    "probes",
			Value:   defaultProbes,
			Usage:   "`SOURCE` of steps and calls: " + sources,
			EnvVars: []string{"GPUPROF_PROBES"},
		},
		&cli.StringFlag{
			Name:    "budget",
			Value:   defaultBudget,
			Usage:   "`SHARE` of any thread's time that probes may take; 100% traces every call",
			EnvVars: []string{"GPUPROF_BUDGET"},
		},
		&cli.StringFlag{
			Name:    "stacks",
			Value:   "on",
			Usage:   "turn sampling of the job's Python stacks `on|off`",
			EnvVars: []string{"GPUPROF_STACKS"},
		},
		&cli.StringFlag{
			Name:        "gpus",
			Usage:       "`LIST` of the job's cards: indices or UUIDs from nvidia-smi -L, all, or none",
			DefaultText: "those it uses or is given",
			EnvVars:     []string{"GPUPROF_GPUS"},
		},
		&cli.StringFlag{
			Name:    "dcgm-exporter",
			Usage:   "`URL` of this node's dcgm-exporter, for work figures on cards before Hopper",
			EnvVars: []string{"GPUPROF_DCGM_EXPORTER"},
		},
		&cli.StringFlag{
			Name:        "run-id",
			Usage:       "`ID` under which several commands record into one directory",
			DefaultText: "random",
			EnvVars:     []string{"GPUPROF_RUN_ID"},
		},
		&cli.StringFlag{
			Name:        "hang-after",
			Usage:       "call it a hang after `TIME` with no progress, or never",
			DefaultText: "20 steps, and at least 30s",
			EnvVars:     []string{"GPUPROF_HANG_AFTER"},
		},
		&cli.StringFlag{
			Name:    "step-symbol",
			Usage:   "end a step at each call of a native function, as `LIBRARY:FUNCTION`",
			EnvVars: []string{"GPUPROF_STEP_SYMBOL"},
		},
		&cli.StringFlag{
			Name:        "recorder",
			Usage:       "`PATH` of a copy of gpuprof that has eBPF's capabilities",
			DefaultText: "gpuprof-recorder, beside gpuprof or on the PATH",
			EnvVars:     []string{recorderVariable},
		},
	}, workloadFlags()...)
}

func newRecording(c *cli.Context, request protocol.Request) (client *recorder.Client, err error) {
	client = &recorder.Client{Warn: warn}
	if request.Probes == "auto" || request.Probes == "ebpf" {
		client.Copy, err = recorder.FindCopy(c.String("recorder"))
	}
	return client, request.Refuse(err)
}

// parseRequest takes the flags that recordingFlags has. If the job must run, a bad value gives way to the default.
func parseRequest(c *cli.Context, mustRun bool) (protocol.Request, error) {
	request := protocol.Request{Verbose: c.Bool("verbose"), Options: tracer.Options{
		Dir: c.String("output"), GPUs: c.String("gpus"), DCGMExporter: c.String("dcgm-exporter"),
		StepSymbol: c.String("step-symbol"), MustRun: mustRun, Warn: warn,
		KeepJournal: os.Getenv(journalVariable) == "1",
	}}
	var errs [6]error
	request.Budget, errs[0] = setting.Budget("--budget", cmp.Or(c.String("budget"), defaultBudget))
	request.HangAfter, errs[1] = setting.HangAfter("--hang-after", c.String("hang-after"))
	request.Stacks, errs[2] = setting.OnOrOff("--stacks", c.String("stacks"))
	request.Workload, errs[3] = workloadOf(c)
	request.Probes, errs[4] = checkProbes(cmp.Or(c.String("probes"), defaultProbes))
	request.RunID, errs[5] = checkRunID(c.String("run-id"))
	for _, err := range errs {
		if err := request.Refuse(err); err != nil {
			return request, err
		}
	}
	return request, nil
}

func checkProbes(source string) (string, error) {
	if !slices.Contains([]string{"auto", "ebpf", "python", "off"}, source) {
		return defaultProbes, fmt.Errorf("there is no source %q in this gpuprof; use --probes auto, ebpf, python or off", source)
	}
	return source, nil
}

func checkRunID(id string) (string, error) {
	if id != strings.TrimSpace(id) || !utf8.ValidString(id) {
		return "", fmt.Errorf("cannot use --run-id %q; give UTF-8 text with no white space at either end", id)
	}
	return id, nil
}

func follow(request *protocol.Request, plan launch.Plan) {
	request.Dir, request.Placement, request.Tasks = plan.Dir, plan.Placement, plan.Tasks
}
