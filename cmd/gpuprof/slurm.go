//go:build linux && cgo

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/cmd/internal/setting"
	"github.com/gpuprof/gpuprof/slurm"
	"github.com/urfave/cli/v2"
)

// These leave room under half a second and two seconds for gpuprof's own start and exit.
const (
	prologDeadline = 380 * time.Millisecond
	epilogDeadline = 1800 * time.Millisecond
	logDeadline    = 40 * time.Millisecond
)

func slurmCommand() *cli.Command {
	config := &cli.StringFlag{Name: "config", Value: "/etc/gpuprof/slurm.toml", Usage: "the settings `FILE`", EnvVars: []string{"GPUPROF_CONFIG"}}
	flags := []cli.Flag{config, &cli.StringFlag{Name: "log", Value: defaultLog, Usage: "`FILE` to say why in, when something goes wrong", EnvVars: []string{"GPUPROF_LOG"}}}
	hook := func(name, usage string, deadline time.Duration, body hookBody) *cli.Command {
		return &cli.Command{
			Name: name, Usage: usage, Flags: flags, HideHelpCommand: true,
			Action: func(c *cli.Context) error { return runHook(c, deadline, body) },
			OnUsageError: func(c *cli.Context, err error, _ bool) error {
				return runHook(c, deadline, func(*cli.Context, slurm.Job, *os.File) error {
					return fmt.Errorf("%w; see `gpuprof slurm %s --help`", err, name)
				})
			},
		}
	}
	return &cli.Command{
		Name: "slurm", Usage: "hooks that profile every job of a cluster", HideHelpCommand: true, OnUsageError: usageError(exitUsage),
		Action: func(*cli.Context) error {
			return errors.New("no such command; use `gpuprof slurm` with prolog, epilog or check")
		},
		Subcommands: []*cli.Command{
			hook("prolog", "start recording a job; always exits 0", prologDeadline, prolog),
			hook("epilog", "finish the recording; always exits 0", epilogDeadline, func(_ *cli.Context, job slurm.Job, _ *os.File) error {
				return job.Stop(epilogDeadline - 200*time.Millisecond)
			}),
			{Name: "check", Usage: "check the settings file, and print what it comes to", Flags: []cli.Flag{config}, HideHelpCommand: true, OnUsageError: usageError(exitUsage), Action: checkConfig},
		},
	}
}

const defaultLog = "/var/log/gpuprof.log"

// hookBody gets a log that may be nil.
type hookBody func(c *cli.Context, job slurm.Job, log *os.File) error

// runHook never fails and never waits past its deadline, since either would drain the node.
func runHook(c *cli.Context, deadline time.Duration, body hookBody) error {
	openLog := func() *os.File {
		log, _ := os.OpenFile(cmp.Or(c.String("log"), defaultLog), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		return log
	}
	within := func(limit time.Duration, work func() error) error {
		done := make(chan error, 1)
		go func() {
			defer func() {
				if problem := recover(); problem != nil {
					done <- fmt.Errorf("%v; report this as a bug in gpuprof", problem)
				}
			}()
			done <- work()
		}()
		select {
		case err := <-done:
			return err
		case <-time.After(limit):
			return fmt.Errorf("gave up after %v; check the node's user database and file systems", limit)
		}
	}
	job, err := slurm.JobOf(os.Getenv)
	if err == nil {
		err = within(deadline, func() error { return body(c, job, openLog()) })
	}
	if err != nil {
		_ = within(logDeadline, func() error {
			recorder.Log(openLog(), job.RunID(), c.Command.Name+": "+err.Error())
			warn(err.Error())
			return nil
		})
	}
	return nil
}

func readConfig(c *cli.Context) (config slurm.Config, request recorder.Request, err error) {
	if config, err = slurm.ReadConfig(c.String("config"), c.IsSet("config")); err != nil {
		return config, request, err
	}
	request = recorder.Request{Attach: true, Probes: "auto", DCGMExporter: config.DCGMExporter, MaxBytes: config.MaxSize.Bytes, MaxMemoryBytes: config.MemoryLimit.Bytes}
	var badBudget, badPatience error
	request.Budget, badBudget = setting.Budget("budget", config.Budget)
	request.HangAfter, badPatience = setting.HangAfter("hang_after", config.HangAfter)
	if err = cmp.Or(badBudget, badPatience); err != nil {
		err = fmt.Errorf("%s: %w", c.String("config"), err)
	}
	return config, request, err
}

func checkConfig(c *cli.Context) error {
	config, _, err := readConfig(c)
	if err == nil {
		_, err = fmt.Fprint(c.App.Writer, config)
	}
	return err
}

func prolog(c *cli.Context, job slurm.Job, log *os.File) error {
	readyBy := time.After(prologDeadline - 80*time.Millisecond)
	config, request, err := readConfig(c)
	if err != nil || !config.Wants(job) {
		return err
	}
	_ = job.Stop(0) // A requeued job may have had no epilog here.
	request.Await, request.GPUs, request.Scheduler = job.Cgroups(), job.GPUs(), os.Environ()
	request.Dir, request.RunID, request.Tasks = config.Dir(job), job.RunID(), job.Nodes()
	var recording *recorder.Client
	err = job.Start(func() (pid int, err error) {
		recording, pid, err = recorder.SpawnDetached(job.UID, job.GID, log)
		return pid, err
	})
	if err == nil {
		recording.Begin(request, readyBy) // A slower recorder catches up while the job imports PyTorch.
	}
	return err
}
