//go:build linux && cgo

package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/cmd/internal/setting"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/urfave/cli/v2"
)

const recorderVariable = "GPUPROF_RECORDER"

var checkRole = recorder.CheckRole

// recordingFlags are those that run and attach share.
func recordingFlags(sources string) []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write the run to `DIR`", DefaultText: "gpuprof-DATE-TIME-XXXX", EnvVars: []string{"GPUPROF_OUTPUT"}},
		&cli.StringFlag{Name: "probes", Value: "auto", Usage: "`SOURCE` of steps and calls: " + sources, EnvVars: []string{"GPUPROF_PROBES"}},
		&cli.StringFlag{Name: "budget", Value: "1%", Usage: "`SHARE` of any thread's time that probes may take; 100% traces every call", EnvVars: []string{"GPUPROF_BUDGET"}},
		&cli.StringFlag{Name: "gpus", Usage: "`LIST` of the job's cards: indices or UUIDs from nvidia-smi -L, all, or none", DefaultText: "those it uses or is given", EnvVars: []string{"GPUPROF_GPUS"}},
		&cli.StringFlag{Name: "dcgm-exporter", Usage: "`URL` of this node's dcgm-exporter, for work figures on cards before Hopper", EnvVars: []string{"GPUPROF_DCGM_EXPORTER"}},
		&cli.StringFlag{Name: "run-id", Usage: "`ID` under which several commands record into one directory", DefaultText: "random", EnvVars: []string{"GPUPROF_RUN_ID"}},
		&cli.StringFlag{Name: "hang-after", Usage: "call it a hang after `TIME` with no progress, or never", DefaultText: "20 steps, and at least 30s", EnvVars: []string{"GPUPROF_HANG_AFTER"}},
		&cli.StringFlag{Name: "step-symbol", Usage: "end a step at each call of a native function, as `LIBRARY:FUNCTION`", EnvVars: []string{"GPUPROF_STEP_SYMBOL"}},
		&cli.StringFlag{Name: "recorder", Usage: "`PATH` of a copy of gpuprof that has eBPF's capabilities", DefaultText: "gpuprof-recorder, beside gpuprof or on the PATH", EnvVars: []string{recorderVariable}},
	}, workloadFlags()...)
}

func newRecording(c *cli.Context) (client *recorder.Client, err error) {
	client = &recorder.Client{Warn: warn}
	if probes := c.String("probes"); probes == "auto" || probes == "ebpf" {
		client.Copy, err = recorder.FindCopy(c.String("recorder"))
	}
	return client, err
}

// parseRequest takes the flags that recordingFlags has. scheduled is the job that gpuprof is a part of, or nil.
func parseRequest(c *cli.Context, scheduled *trace.Job) (recorder.Request, error) {
	request := recorder.Request{
		Dir: c.String("output"), RunID: c.String("run-id"), Probes: c.String("probes"),
		GPUs: c.String("gpus"), DCGMExporter: c.String("dcgm-exporter"), StepSymbol: c.String("step-symbol"),
	}
	var badBudget, badPatience, badWorkload error
	request.Workload, badWorkload = workloadOf(c)
	request.Budget, badBudget = setting.Budget("--budget", c.String("budget"))
	request.HangAfter, badPatience = setting.HangAfter("--hang-after", c.String("hang-after"))
	switch err := cmp.Or(badBudget, badPatience, badWorkload); {
	case err != nil:
		return request, err
	case !slices.Contains([]string{"auto", "ebpf", "python", "off"}, request.Probes):
		return request, fmt.Errorf("there is no source %q in this gpuprof; use --probes auto, ebpf, python or off", request.Probes)
	case request.RunID != strings.TrimSpace(request.RunID) || !utf8.ValidString(request.RunID):
		return request, fmt.Errorf("cannot use --run-id %q; give UTF-8 text with no white space at either end", request.RunID)
	}
	if scheduled != nil {
		request.Scheduler = os.Environ()
	}
	nameRun(&request, scheduled)
	return request, nil
}

// nameRun gathers the tasks of a Slurm step in one run. A lone task may hold many runs in turn, as a shell does.
func nameRun(request *recorder.Request, scheduled *trace.Job) {
	name := time.Now().Format("20060102-150405")
	if scheduled != nil && scheduled.Scheduler == "slurm" {
		name = scheduled.ID
		if scheduled.Step != nil && scheduled.Tasks != nil && *scheduled.Tasks > 1 {
			if name += "." + *scheduled.Step; scheduled.Requeues != nil && *scheduled.Requeues > 0 {
				name += fmt.Sprint("-requeue", *scheduled.Requeues)
			}
			if request.RunID == "" {
				request.Tasks, request.RunID = int(*scheduled.Tasks), "slurm-"+name
				request.Dir = cmp.Or(request.Dir, "gpuprof-"+strings.ReplaceAll(name, "/", "_"))
			}
		}
	}
	name = cmp.Or(request.RunID, name+"-"+strings.ToLower(rand.Text()[:4]))
	request.Dir = cmp.Or(request.Dir, "gpuprof-"+strings.ReplaceAll(name, "/", "_"))
}
