//go:build linux && cgo

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/keeper"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/slurm"
	"github.com/gpuprof/gpuprof/tracer"
	identity "github.com/gpuprof/gpuprof/wrap/job"
)

const (
	starterCommand = "start-recorder"
	defaultLog     = "/var/log/gpuprof.log"
)

var slurmCommand = &cli.Command{
	Name: "slurm", Usage: "hooks that profile every job of a cluster",
	Action: withoutCommand("use `gpuprof slurm` with prolog, epilog or check"),
	Subcommands: []*cli.Command{
		hookCommand("prolog", "start recording a job; always exits 0", prolog),
		hookCommand("epilog", "finish the recording; always exits 0", epilog),
		{
			Name:   "check",
			Usage:  "check the settings file, and print the settings in effect",
			Flags:  []cli.Flag{configFlag},
			Action: checkConfig,
		},
		{Name: starterCommand, Hidden: true, Flags: hookFlags, Action: runStarter},
		ownCommand(keeper.OutcomeCommand, func([]string) error { return keeper.ServeOutcome(os.Stdin) }),
	},
}

var hookFlags = []cli.Flag{configFlag, flagWithDefault("log", defaultLog, "log the hook's errors to `FILE`")}

// hookCommand never fails, even on a bad flag.
func hookCommand(name, usage string, work func(*cli.Context, slurm.Job) error) *cli.Command {
	run := func(c *cli.Context, badUsage error, _ bool) error {
		slurm.RunHook(func(job slurm.Job) error {
			if badUsage != nil {
				return fmt.Errorf("%w; see `gpuprof slurm %s --help`", badUsage, name)
			}
			return work(c, job)
		}, func(job slurm.Job, err error) { logFailure(c, name, job, err) })
		return nil
	}
	action := func(c *cli.Context) error { return run(c, nil, false) }
	return &cli.Command{Name: name, Usage: usage, Flags: hookFlags, Action: action, OnUsageError: run}
}

// openLog may give nil.
func openLog(c *cli.Context) *os.File {
	log, _ := os.OpenFile(cmp.Or(c.String("log"), defaultLog), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return log
}

func logFailure(c *cli.Context, hook string, job slurm.Job, err error) {
	recorder.Log(openLog(c), job.RunID(), hook+": "+err.Error())
	warn(err.Error())
}

func readConfig(c *cli.Context) (config slurm.Config, request protocol.Request, err error) {
	if config, err = slurm.ReadConfig(c.String("config"), c.IsSet("config")); err != nil {
		return config, request, err
	}
	request = protocol.Request{MaxMemoryBytes: config.MemoryLimit.Bytes, Verbose: c.Bool("verbose")}
	request.Options = tracer.Options{
		Attach: true, Probes: "auto", DCGMExporter: config.DCGMExporter, MaxBytes: config.MaxSize.Bytes,
		HookDir: config.HookDir, Capture: config.Capture,
	}
	var badBudget, badHangAfter, badStacks, badTiming error
	request.Stacks, badStacks = parseOnOrOff("stacks", config.Stacks)
	request.DeviceTiming, badTiming = parseOnOrOff("device_timing", config.DeviceTiming)
	request.Budget, badBudget = parseBudget("budget", config.Budget)
	request.HangAfter, badHangAfter = parseHangAfter("hang_after", config.HangAfter)
	_, badRetention := parsePeriod("store_retention", config.StoreRetention)
	if !tracer.IsExporterAddress(config.DCGMExporter) {
		err = errors.New("dcgm_exporter is not an HTTP address; give one such as http://localhost:9400/metrics")
	}
	if err = cmp.Or(err, badBudget, badHangAfter, badStacks, badTiming, badRetention); err != nil {
		err = fmt.Errorf("%s: %w", c.String("config"), err)
	}
	return config, request, err
}

func checkConfig(c *cli.Context) error {
	config, _, err := readConfig(c)
	conf := slurm.ReadSlurmConf()
	if err = cmp.Or(err, config.CheckPartitions(conf)); err != nil {
		return err
	}
	for _, caution := range config.Cautions(conf) {
		warn(caution)
	}
	_, err = fmt.Fprint(c.App.Writer, config)
	return err
}

func prolog(c *cli.Context, job slurm.Job) error {
	starter := []string{"gpuprof", "slurm", starterCommand}
	for _, name := range c.LocalFlagNames() {
		starter = append(starter, "--"+name+"="+c.String(name))
	}
	return job.Prolog(starter)
}

func epilog(_ *cli.Context, job slurm.Job) error { return job.Epilog() }

// runStarter has no deadline, since the epilog ends it. It stays as the job's keeper.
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
	if err != nil {
		return err
	}
	// The other names still hold, so that retiring a partition does not stop all recording.
	conf := slurm.ReadSlurmConf()
	if err := config.CheckPartitions(conf); err != nil {
		logFailure(c, "prolog", job, err)
	}
	if !config.Wants(job) {
		return nil
	}
	request.Await, request.GPUs, request.Job = job.Cgroups(), job.GPUs(), identity.Identify(os.Environ())
	request.GPUNumbering = keeper.Numbering(conf, os.Getenv("SLURMD_NODENAME"), job.Slurmd().GPUPlugin())
	request.Dir, request.RunID, request.Tasks = config.Dir(job), job.RunID(), job.Nodes()
	retention, _ := parsePeriod("store_retention", config.StoreRetention) // readConfig has checked it.
	return keeper.KeepSlurmJob(job, config, retention, request, openLog(c))
}
