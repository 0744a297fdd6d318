//go:build linux && cgo

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/cmd/internal/setting"
	"github.com/gpuprof/gpuprof/slurm"
	"github.com/urfave/cli/v2"
)

// These leave room under half a second and two seconds for gpuprof's own start and exit.
const (
	prologPatience = 300 * time.Millisecond
	hookDeadline   = 1800 * time.Millisecond
	logDeadline    = 40 * time.Millisecond
)

const starterCommand = "start-recorder"

func slurmCommand() *cli.Command {
	config := &cli.StringFlag{Name: "config", Value: "/etc/gpuprof/slurm.toml", Usage: "the settings `FILE`", EnvVars: []string{"GPUPROF_CONFIG"}}
	flags := []cli.Flag{config, &cli.StringFlag{Name: "log", Value: defaultLog, Usage: "`FILE` to say why in, when something goes wrong", EnvVars: []string{"GPUPROF_LOG"}}}
	hook := func(name, usage string, body hookBody) *cli.Command {
		return &cli.Command{
			Name: name, Usage: usage, Flags: flags, HideHelpCommand: true,
			Action: func(c *cli.Context) error { return runHook(c, body) },
			OnUsageError: func(c *cli.Context, err error, _ bool) error {
				return runHook(c, func(*cli.Context, slurm.Job) error {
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
			hook("prolog", "start recording a job; always exits 0", prolog),
			hook("epilog", "finish the recording; always exits 0", func(_ *cli.Context, job slurm.Job) error {
				return job.Stop(hookDeadline - 200*time.Millisecond)
			}),
			{Name: "check", Usage: "check the settings file, and print what it comes to", Flags: []cli.Flag{config}, HideHelpCommand: true, OnUsageError: usageError(exitUsage), Action: checkConfig},
			{Name: starterCommand, Hidden: true, Flags: flags, Action: runStarter},
		},
	}
}

const defaultLog = "/var/log/gpuprof.log"

// openLog may give nil.
func openLog(c *cli.Context) *os.File {
	log, _ := os.OpenFile(cmp.Or(c.String("log"), defaultLog), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return log
}

func logFailure(c *cli.Context, hook string, job slurm.Job, err error) {
	recorder.Log(openLog(c), job.RunID(), hook+": "+err.Error())
	warn(err.Error())
}

type hookBody func(c *cli.Context, job slurm.Job) error

// runHook never fails and never waits past its deadline, since either would drain the node.
func runHook(c *cli.Context, body hookBody) error {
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
			return fmt.Errorf("gave up after %v; check the node's load and file systems", limit)
		}
	}
	job, err := slurm.JobOf(os.Getenv)
	if err == nil {
		err = within(hookDeadline, func() error { return body(c, job) })
	}
	if err != nil {
		_ = within(logDeadline, func() error {
			logFailure(c, c.Command.Name, job, err)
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

// prolog leaves all that can stall, such as the settings, the log and the user database, to a starter
// that may outlast it. So a slow node costs a job the start of its recording, and not the whole.
func prolog(c *cli.Context, job slurm.Job) error {
	impatient := time.After(prologPatience)
	_ = job.Stop(0) // A requeued job may have had no epilog here.
	starter := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"gpuprof", "slurm", starterCommand}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		// Through a pipe, since Slurm holds the job until the hook's own streams are closed.
		Stderr: struct{ io.Writer }{os.Stderr},
	}
	for _, name := range c.LocalFlagNames() {
		starter.Args = append(starter.Args, "--"+name+"="+c.String(name))
	}
	err := job.Delegate(func() (pid int, err error) {
		if err := starter.Start(); err != nil {
			return 0, fmt.Errorf("cannot start the recorder: %w", err)
		}
		return starter.Process.Pid, nil
	})
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- starter.Wait() }()
	select {
	case err = <-ended:
	case <-impatient: // A slower recorder catches up while the job imports PyTorch.
	}
	if err != nil {
		return fmt.Errorf("the recorder's starter died (%w); run the hook by hand to see why", err)
	}
	return nil
}

// runStarter has no deadline, since the epilog ends it.
func runStarter(c *cli.Context) error {
	job, err := slurm.JobOf(os.Getenv)
	if err == nil {
		err = startRecorder(c, job)
	}
	if err != nil {
		logFailure(c, "prolog", job, err)
	}
	return nil
}

func startRecorder(c *cli.Context, job slurm.Job) error {
	config, request, err := readConfig(c)
	if err != nil || !config.Wants(job) {
		return err
	}
	request.Await, request.GPUs, request.Scheduler = job.Cgroups(), job.GPUs(), os.Environ()
	request.Dir, request.RunID, request.Tasks = config.Dir(job), job.RunID(), job.Nodes()
	var recording *recorder.Client
	err = job.Start(func() (pid int, err error) {
		recording, pid, err = recorder.SpawnDetached(job.UID, job.GID, openLog(c))
		return pid, err
	})
	if err == nil {
		recording.Begin(request, time.After(prologPatience))
	}
	return err
}
