//go:build linux && cgo

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/keeper"
	"github.com/gpuprof/gpuprof/cmd/internal/launch"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/stacks"
	"github.com/gpuprof/gpuprof/wrap/job"
)

var attachCommand = &cli.Command{
	Name:      "attach",
	Usage:     "profile a job that is already running, and leave it running",
	UsageText: "gpuprof attach --pid N | --cgroup PATH [-o DIR] [--duration 30s]",
	Flags: append([]cli.Flag{
		textFlag("pid", "", "record process `N` and its descendants"),
		textFlag("cgroup", "", "record the processes in and below the cgroup at `PATH`"),
		textFlag("duration", "until Ctrl-C or the job's end", "stop after `TIME`"),
	}, recordingFlags("auto, ebpf or off")...),
	Action: attach,
}

func attach(c *cli.Context) error {
	request, err := parseRequest(c, false)
	pid, badPID := parsePID(c.String("pid"))
	duration, badDuration := time.ParseDuration(c.String("duration"))
	request.Attach, request.PID, request.Cgroup = true, pid, c.String("cgroup")
	switch {
	case err != nil:
		return err
	case c.Args().Present():
		return noArguments(c, "name the job with --pid N or --cgroup PATH")
	case (c.String("pid") == "") == (request.Cgroup == ""):
		return errors.New("attach takes one job; name it with either --pid N or --cgroup PATH")
	case request.Cgroup == "" && badPID != nil:
		return badPID
	case c.String("duration") != "" && (badDuration != nil || duration <= 0):
		return cannotUse("--duration", c.String("duration"), aDuration)
	case request.Probes == "python":
		return errors.New(
			"the Python hook cannot enter a running job; use --probes auto, or start the job with `gpuprof run`")
	}
	follow(&request, launch.Launch{}.Plan(request.Dir, request.RunID))
	return recordUntilStopped(c, request, duration, "Ctrl-C or the job's end", &keeper.Keeper{})
}

// storeTimeout is within the 5 s that Nomad gives a task to stop.
const storeTimeout = 2 * time.Second

// recordUntilStopped records a job that it did not start. A duration of 0 is no limit.
func recordUntilStopped(c *cli.Context, request protocol.Request, duration time.Duration, until string, k *keeper.Keeper) error {
	recording, err := newRecording(c, request)
	if err != nil {
		return err
	}
	stopped := interruptible(c)
	if _, err := recording.Start(request); err != nil {
		return err
	}
	if duration > 0 {
		var cancel context.CancelFunc
		stopped, cancel = context.WithTimeout(stopped, duration)
		defer cancel()
		until = c.String("duration") + " is up, " + until
	}
	warn(fmt.Sprintf("recording into %s until %s", recording.Dir(), until))
	k.Job.RunDir, _ = filepath.Abs(recording.Dir())
	k.Begin()
	for isOver := false; !isOver; {
		select {
		case status := <-recording.Statuses():
			k.Take(status)
		case <-stopped.Done():
			isOver = true
		case <-recording.Over():
			isOver = true
		}
	}
	k.Job.End = time.Now()
	whole, err := recording.Detach(c.App.Writer, func() {
		k.TakeLast(recording)
		k.DropMetrics()
		k.Finish(storeTimeout)
	})
	if err == nil && !whole {
		return cli.Exit("the recording was cut short; attach again", 1)
	}
	return err
}

func stacksOf(pid int) (*stacks.Result, error) { return stacks.Of(pid, recorder.StartSampler) }

var nomadCommand = &cli.Command{
	Name:   "nomad",
	Usage:  "profile the other tasks of a Nomad allocation",
	Action: withoutCommand("use `gpuprof nomad sidecar`"),
	Subcommands: []*cli.Command{{
		Name:      "sidecar",
		Usage:     "record until Nomad stops this task, and print the report",
		UsageText: "gpuprof nomad sidecar [-o DIR]",
		Action:    sidecar,
		Flags: append(recordingFlags("auto, ebpf or off"),
			textFlag("store", "", "leave a summary of the allocation in the store at `DIR`"),
			textFlag("textfile-dir", "", "write metrics into node_exporter's `DIR`"),
		),
	}},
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
