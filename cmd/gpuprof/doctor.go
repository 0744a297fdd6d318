package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/doctor"
)

const (
	exitHostFailed = 1
	anotherDir     = "name a directory with --dir"
)

var doctorCommand = &cli.Command{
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

func examine(c *cli.Context) error {
	hosts := lo.Uniq(lo.Map(c.StringSlice("ssh"), func(host string, _ int) string { return strings.TrimSpace(host) }))
	if err := cmp.Or(doctor.CheckHosts(hosts), noArguments(c, anotherDir+", and each host with --ssh")); err != nil {
		return err
	}
	local, err := examineHere(c)
	if err != nil && len(hosts) == 0 {
		return fmt.Errorf("%w; %s", err, anotherDir)
	} else if local == nil && len(hosts) == 0 {
		return errors.New(
			"this build cannot examine its own node; use --ssh HOST, or build gpuprof on Linux with a C compiler")
	}
	request := doctor.Request{Flags: []string{"--bench=" + c.String("bench"), "--dir=" + c.String("dir")}}
	request.Program, _ = os.Executable()
	request.WorkDir, _ = filepath.Abs(".")
	survey := doctor.Gather(c.Context, local, hosts, request)
	// A login node may lack a directory that the others have.
	if err != nil {
		failure := doctor.Failure{Name: "this node", Why: err.Error(), Remedy: anotherDir}
		survey.Failures = append(survey.Failures, failure)
	}
	write := lo.Ternary(c.String("format") == "json", survey.WriteJSON, survey.WriteText)
	if err := write(c.App.Writer); err != nil || len(survey.Failures) == 0 {
		return err
	}
	failed := lo.Map(survey.Failures, func(failure doctor.Failure, _ int) string { return failure.Name })
	return cli.Exit("could not examine "+strings.Join(failed, ", ")+"; the output says why", exitHostFailed)
}
