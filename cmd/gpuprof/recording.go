//go:build linux && cgo

package main

import (
	"cmp"
	"fmt"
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

// An empty value means the default too, as a script's --budget "$BUDGET" does.
const defaultProbes, defaultBudget = "auto", "1%"

func probesOf(c *cli.Context) string { return cmp.Or(c.String("probes"), defaultProbes) }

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

func newRecording(c *cli.Context) (client *recorder.Client, err error) {
	client = &recorder.Client{Warn: warn}
	if probes := probesOf(c); probes == "auto" || probes == "ebpf" {
		client.Copy, err = recorder.FindCopy(c.String("recorder"))
	}
	return client, err
}

// parseRequest takes the flags that recordingFlags has.
func parseRequest(c *cli.Context) (protocol.Request, error) {
	request := protocol.Request{Verbose: c.Bool("verbose"), Options: tracer.Options{
		Dir: c.String("output"), RunID: c.String("run-id"), Probes: probesOf(c),
		GPUs: c.String("gpus"), DCGMExporter: c.String("dcgm-exporter"), StepSymbol: c.String("step-symbol"),
	}}
	var badBudget, badHangAfter, badStacks, badWorkload error
	request.Stacks, badStacks = setting.Stacks("--stacks", c.String("stacks"))
	request.Workload, badWorkload = workloadOf(c)
	request.Budget, badBudget = setting.Budget("--budget", cmp.Or(c.String("budget"), defaultBudget))
	request.HangAfter, badHangAfter = setting.HangAfter("--hang-after", c.String("hang-after"))
	switch err := cmp.Or(badBudget, badHangAfter, badStacks, badWorkload); {
	case err != nil:
		return request, err
	case !slices.Contains([]string{"auto", "ebpf", "python", "off"}, request.Probes):
		return request, fmt.Errorf("there is no source %q in this gpuprof; use --probes auto, ebpf, python or off", request.Probes)
	case request.RunID != strings.TrimSpace(request.RunID) || !utf8.ValidString(request.RunID):
		return request, fmt.Errorf("cannot use --run-id %q; give UTF-8 text with no white space at either end", request.RunID)
	}
	return request, nil
}

func follow(request *protocol.Request, plan launch.Plan) {
	request.Dir, request.Placement, request.Tasks = plan.Dir, plan.Placement, plan.Tasks
}
