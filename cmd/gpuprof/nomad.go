//go:build linux && cgo

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/keeper"
	"github.com/gpuprof/gpuprof/cmd/internal/launch"
	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/wrap/job"
	"github.com/gpuprof/gpuprof/wrap/nomad"
)

func nomadCommand() *cli.Command {
	return &cli.Command{
		Name: "nomad", Usage: "profile the other tasks of a Nomad allocation", HideHelpCommand: true, OnUsageError: usageError(exitUsage),
		Action: withoutCommand("use `gpuprof nomad sidecar`"),
		Subcommands: []*cli.Command{{
			Name: "sidecar", Usage: "record until Nomad stops this task, and print the report", UsageText: "gpuprof nomad sidecar [-o DIR]",
			HideHelpCommand: true, OnUsageError: usageError(exitUsage), Action: sidecar,
			Flags: append(recordingFlags("auto, ebpf or off"),
				storeFlag("leave a summary of the allocation in the store at `DIR`"),
				&cli.StringFlag{
					Name: "textfile-dir", Usage: "write metrics into node_exporter's `DIR`", EnvVars: []string{"GPUPROF_TEXTFILE_DIR"},
				},
			),
		}},
	}
}

func sidecar(c *cli.Context) error {
	// The allocation's other tasks would fail with this one.
	request, err := parseRequest(c, true)
	allocation, notInNomad := nomad.Siblings(os.Getenv)
	switch err = cmp.Or(err, notInNomad); {
	case err != nil:
		return err
	case c.Args().Present():
		return fmt.Errorf("cannot use %q here; name a directory with -o", c.Args().First())
	case request.Probes == "python":
		request.Probes = defaultProbes
		_ = request.Refuse(errors.New("the Python hook cannot enter another task; use --probes auto, or `gpuprof run` inside that task"))
	}
	request.Attach, request.Await, request.Except = true, allocation.Cgroups, allocation.Own
	request.Job = job.Identify(nomad.Identity(os.Environ()))
	follow(&request, launch.Sidecar(cmp.Or(request.Dir, allocation.Dir), request.RunID, allocation.RunID))
	request.AwaitAmong, request.AwaitVariable = allocation.Containers, allocation.Variable
	k := &keeper.Keeper{
		Store: c.String("store"), TextfileDir: c.String("textfile-dir"), Name: allocation.RunID, Warn: warn,
		Job: store.Job{Job: *request.Job, UID: uint32(os.Getuid()), Start: time.Now()},
	}
	k.Job.Node, _ = os.Hostname()
	request.WantsStatus = k.WantsStatus()
	return recordUntilStopped(c, request, 0, "Nomad stops this task", k)
}
