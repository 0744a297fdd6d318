package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/doctor"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/tracer/node"
)

const (
	exitHostFailed = 1
	anotherDir     = "name a directory with --dir"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:      "doctor",
		Usage:     "show what this node has, and what can be measured on it",
		UsageText: "gpuprof doctor [--format text|json] [--bench] [--dir DIR] [--ssh HOST]...",
		Flags: []cli.Flag{
			formatFlag("text", "json"),
			switchFlag("bench", "also time a matrix product on the CPUs, and uncached reads of DIR"),
			textFlag("dir", "the current one", "`DIR` whose free space and speed to show"),
			listFlag("ssh", "also examine `HOST`, and show where nodes differ"),
		},
		Action: examine,
	}
}

func examine(c *cli.Context) error {
	format, badFormat := formatOf(c, "text", "json")
	hosts, badHost := distinctHosts(c.StringSlice("ssh"))
	if err := cmp.Or(badHost, badFormat, noArguments(c, anotherDir+", and each host with --ssh")); err != nil {
		return err
	}
	survey, err := gather(c, hosts)
	if err != nil {
		return err
	}
	write := survey.WriteText
	if format == "json" {
		write = survey.WriteJSON
	}
	if err := write(c.App.Writer); err != nil || len(survey.Failures) == 0 {
		return err
	}
	var failed []string
	for _, failure := range survey.Failures {
		failed = append(failed, failure.Name)
	}
	return cli.Exit("could not examine "+strings.Join(failed, ", ")+"; the output says why", exitHostFailed)
}

func gather(c *cli.Context, hosts []string) (doctor.Survey, error) {
	local, err := node.Examine(c.Context, node.Options{
		Dir: cmp.Or(c.String("dir"), "."), Bench: c.Bool("bench"), GPUSampler: []string{"/proc/self/exe", protocol.SamplerCommand},
	})
	unsupported := errors.Is(err, errors.ErrUnsupported)
	switch {
	case err == nil:
		tryPrivilegedCopy(&local)
		return doctor.Gather(c.Context, &local, hosts, remoteRequest(c)), nil
	case len(hosts) == 0 && unsupported:
		return doctor.Survey{}, errors.New(
			"this build cannot examine its own node; use --ssh HOST, or build gpuprof on Linux with a C compiler")
	case len(hosts) == 0:
		return doctor.Survey{}, fmt.Errorf("%w; %s", err, anotherDir)
	}
	// A login node may lack a directory that the others have.
	survey := doctor.Gather(c.Context, nil, hosts, remoteRequest(c))
	if !unsupported {
		survey.Failures = append(survey.Failures, doctor.Failure{Name: "this node", Why: err.Error(), Remedy: anotherDir})
	}
	return survey, nil
}

func distinctHosts(given []string) (hosts []string, _ error) {
	for _, host := range given {
		host = strings.TrimSpace(host)
		if err := doctor.CheckHost(host); err != nil {
			return nil, err
		}
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts, nil
}

func remoteRequest(c *cli.Context) (request doctor.Request) {
	request.Program, _ = os.Executable()
	request.WorkDir, _ = filepath.Abs(".")
	if c.Bool("bench") {
		request.Flags = append(request.Flags, "--bench")
	}
	if dir := c.String("dir"); dir != "" {
		request.Flags = append(request.Flags, "--dir="+dir)
	}
	return request
}
