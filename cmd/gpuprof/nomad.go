//go:build linux && cgo

package main

import (
	"cmp"
	"errors"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/keeper"
	"github.com/gpuprof/gpuprof/cmd/internal/launch"
	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/wrap/job"
)

func nomadCommand() *cli.Command {
	return &cli.Command{
		Name:   "nomad",
		Usage:  "profile the other tasks of a Nomad allocation",
		Action: withoutCommand("use `gpuprof nomad sidecar`"),
		Subcommands: []*cli.Command{{
			Name:      "sidecar",
			Usage:     "record until Nomad stops this task, and print the report",
			UsageText: "gpuprof nomad sidecar [-o DIR]",
			Action:    sidecar,
			Flags: append(recordingFlags("auto, ebpf or off"),
				storeFlag("leave a summary of the allocation in the store at `DIR`"),
				textFlag("textfile-dir", "", "write metrics into node_exporter's `DIR`"),
			),
		}},
	}
}

func sidecar(c *cli.Context) error {
	// The allocation's other tasks would fail with this one.
	request, err := parseRequest(c, true)
	runID, dir, notInNomad := keeper.AwaitSiblings(&request, os.Getenv)
	if err := cmp.Or(err, notInNomad, noArguments(c, "name a directory with -o")); err != nil {
		return err
	}
	if request.Probes == "python" {
		request.Probes = defaultProbes
		_ = request.Refuse(errors.New(
			"the Python hook cannot enter another task; use --probes auto, or `gpuprof run` inside that task"))
	}
	request.Job = job.Identify(keeper.AllocationVariables(os.Environ()))
	follow(&request, launch.Sidecar(cmp.Or(request.Dir, dir), request.RunID, runID))
	k := &keeper.Keeper{
		Store: c.String("store"), TextfileDir: c.String("textfile-dir"), Name: runID, Warn: warn,
		Job: store.Job{Job: *request.Job, UID: uint32(os.Getuid()), Start: time.Now()},
	}
	k.Job.Node, _ = os.Hostname()
	request.WantsStatus = k.WantsStatus()
	return recordUntilStopped(c, request, 0, "Nomad stops this task", k)
}
