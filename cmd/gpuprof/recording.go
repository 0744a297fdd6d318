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
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/node"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// journalVariable is for developers. If it is 1, the run keeps what the tests need to replay it.
const journalVariable = "GPUPROF_DEV_JOURNAL"

// An empty value means the default too, as a script's --budget "$BUDGET" does.
const defaultProbes, defaultBudget = "auto", "1%"

var checkRole = recorder.CheckRole

// recordingFlags are those that run and attach share.
func recordingFlags(sources string) []cli.Flag {
	return append([]cli.Flag{
		outputFlag("gpuprof-DATE-TIME-XXXX"),
		flagWithDefault("probes", defaultProbes, "`SOURCE` of steps and calls: "+sources),
		flagWithDefault("budget", defaultBudget,
			"`SHARE` of any thread's time that probes may take; 100% traces every call"),
		flagWithDefault("stacks", "on", "turn sampling of the job's Python stacks `on|off`"),
		textFlag("gpus", "those it uses or is given",
			"`LIST` of the job's cards: indices or UUIDs from nvidia-smi -L, all, or none"),
		textFlag("dcgm-exporter", "",
			"`URL` of this node's dcgm-exporter, for work figures on cards before Hopper"),
		textFlag("run-id", "random", "`ID` under which several commands record into one directory"),
		textFlag("hang-after", "20 steps, and at least 30s",
			"call it a hang after `TIME` with no progress, or never"),
		textFlag("step-symbol", "", "end a step at each call of a native function, as `LIBRARY:FUNCTION`"),
		textFlag("recorder", "gpuprof-recorder, beside gpuprof or on the PATH",
			"`PATH` of a copy of gpuprof that has eBPF's capabilities"),
	}, workloadFlags()...)
}

func newRecording(c *cli.Context, request protocol.Request) (client *recorder.Client, err error) {
	client = &recorder.Client{Warn: warn}
	if request.Probes == "auto" || request.Probes == "ebpf" {
		client.Copy, err = recorder.FindCopy(c.String("recorder"))
	}
	return client, request.Refuse(err)
}

func examineHere(c *cli.Context) (*node.Report, error) {
	sampler := wire.Command("/proc/self/exe", protocol.SamplerCommand)
	found, err := node.Examine(c.Context, cmp.Or(c.String("dir"), "."), sampler, c.Bool("bench"))
	if err == nil {
		tryPrivilegedCopy(found)
	}
	return found, err
}

// tryPrivilegedCopy corrects what doctor found with its own privilege, since a run would use the copy's.
func tryPrivilegedCopy(found *node.Report) {
	path, err := recorder.FindCopy(os.Getenv("GPUPROF_RECORDER"))
	if path == "" && err == nil {
		return
	}
	if err == nil {
		err = recorder.TryCopy(path)
	}
	for i := range found.Capabilities {
		switch c := &found.Capabilities[i]; {
		case err == nil && (c.ID == "steps" || c.ID == "calls"):
			c.Works, c.Detail, c.Remedy = new(true), "eBPF, through "+path, nil
		case err != nil && c.ID == "calls" && c.Remedy != nil:
			c.Detail, _, _ = strings.Cut(err.Error(), "; ")
			c.Remedy = new("have an administrator renew the privileged copy, as docs/privilege.md says")
		}
	}
}

// parseRequest takes the flags that say how to record. If the job must run, a bad value gives way to the default.
func parseRequest(c *cli.Context, mustRun bool) (protocol.Request, error) {
	request := protocol.Request{Verbose: c.Bool("verbose"), Options: tracer.Options{
		Dir: c.String("output"), GPUs: c.String("gpus"), DCGMExporter: c.String("dcgm-exporter"),
		StepSymbol: c.String("step-symbol"), MustRun: mustRun, Warn: warn,
		KeepJournal: os.Getenv(journalVariable) == "1",
	}}
	var errs [7]error
	request.Budget, errs[0] = parseBudget("--budget", cmp.Or(c.String("budget"), defaultBudget))
	request.HangAfter, errs[1] = parseHangAfter("--hang-after", c.String("hang-after"))
	request.Stacks, errs[2] = parseOnOrOff("--stacks", c.String("stacks"))
	request.Workload, errs[3] = workloadOf(c)
	request.Probes, errs[4] = checkProbes(cmp.Or(c.String("probes"), defaultProbes))
	request.RunID, errs[5] = checkRunID(c.String("run-id"))
	request.DeviceTiming, errs[6] = parseOnOrOff("--device-timing", c.String("device-timing"))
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
		return "", cannotUse("--run-id", id, "UTF-8 text with no white space at either end")
	}
	return id, nil
}

func follow(request *protocol.Request, plan launch.Plan) {
	request.Dir, request.Placement, request.Tasks = plan.Dir, plan.Placement, plan.Tasks
}
