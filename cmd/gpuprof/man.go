package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

const (
	manHead = `.TH GPUPROF 1 "" gpuprof
.nh
.ad l
.SH NAME
gpuprof \- %s
.SH SYNOPSIS
.nf
%s
.fi
.SH DESCRIPTION
gpuprof wraps a training command, reads steps and phases from PyTorch and call latencies from CUDA and NCCL,
samples the job's GPUs, writes it all to Parquet in a run directory, and prints a report.
It uses eBPF where it may, and otherwise a Python hook that needs no privilege.
.SH COMMANDS
`
	manTail = `.SH EXIT STATUS
.B run
exits as its command did, or with 125 if gpuprof failed before starting it, and 126 or 127 if the command could not start.
.B check
exits 0 for a pass, 1 for a failure, and 3 if it cannot tell.
.B doctor
exits 1 if it could not examine a host, and
.B attach
if its recording was cut short.
Slurm's hooks always exit 0. Otherwise, 2 is bad usage or input.
.SH SEE ALSO
The manual, in
.I share/doc/gpuprof
beside the program's
.IR bin .
`
)

var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "`", "", "'", `\(aq`).Replace

// manCommand is for the packages.
func manCommand() *cli.Command {
	return &cli.Command{Name: "man", Hidden: true, Action: func(c *cli.Context) error {
		var page strings.Builder
		fmt.Fprintf(&page, manHead, c.App.Usage, roff(c.App.UsageText))
		describeCommands(&page, "", c.App.VisibleCommands())
		_, err := io.WriteString(c.App.Writer, page.String()+manTail)
		return err
	}}
}

func describeCommands(page io.Writer, parent string, commands []*cli.Command) {
	for _, command := range commands {
		if command.Name == "help" {
			continue
		}
		_, _ = fmt.Fprintf(page, ".SS %s%s\n%s%s.\n", parent, command.Name, strings.ToUpper(command.Usage[:1]), roff(command.Usage[1:]))
		for line := range strings.Lines(command.UsageText) {
			_, _ = fmt.Fprintf(page, ".PP\n%s\n", roff(strings.TrimSpace(line)))
		}
		for _, flag := range command.VisibleFlags() {
			name, meaning, _ := strings.Cut(flag.String(), "\t")
			_, _ = fmt.Fprintf(page, ".TP\n\\fB%s\\fR\n\\&%s\n", roff(strings.TrimSpace(name)), roff(meaning))
		}
		describeCommands(page, command.Name+" ", command.VisibleCommands())
	}
}
