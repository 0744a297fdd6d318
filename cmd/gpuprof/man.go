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
	manTail = `.SH SEE ALSO
The manual, in
.I share/doc/gpuprof
beside the program's
.IR bin .
`
)

// exitStatuses are for the man page and docs/commands.md.
var exitStatuses = []struct{ command, meaning string }{
	{"run", "exits as its command did, or with 125 if gpuprof failed first, or 126 or 127 if the job could not start."},
	{"attach", "exits 1 if its recording was cut short."},
	{"capture", "exits 1 if the job could not capture."},
	{"check", "exits 0 for a pass, 1 for a failure, and 3 if it cannot tell."},
	{"doctor", "exits 1 if it could not examine a host."},
	{"slurm prolog", "and slurm epilog always exit 0."},
}

const otherExitStatuses = "Otherwise, 0 is success, and 2 is bad usage or input."

var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "`", "", "'", `\(aq`).Replace

// manCommand is for the packages.
var manCommand = &cli.Command{Name: "man", Hidden: true, Action: func(c *cli.Context) error {
	var page strings.Builder
	fmt.Fprintf(&page, manHead, c.App.Usage, roff(c.App.UsageText))
	describeCommands(&page, "", c.App.VisibleCommands())
	page.WriteString(".SH EXIT STATUS\n")
	for _, status := range exitStatuses {
		fmt.Fprintf(&page, ".B %s\n%s\n", status.command, roff(status.meaning))
	}
	page.WriteString(otherExitStatuses + "\n")
	_, err := io.WriteString(c.App.Writer, page.String()+manTail)
	return err
}}

func describeCommands(page *strings.Builder, parent string, commands []*cli.Command) {
	for _, command := range commands {
		if command.Name == "help" {
			continue
		}
		fmt.Fprintf(page, ".SS %s%s\n%s%s.\n", parent, command.Name,
			strings.ToUpper(command.Usage[:1]), roff(command.Usage[1:]))
		for line := range strings.Lines(command.UsageText) {
			fmt.Fprintf(page, ".PP\n%s\n", roff(strings.TrimSpace(line)))
		}
		for _, flag := range command.VisibleFlags() {
			name, meaning, _ := strings.Cut(flag.String(), "\t")
			fmt.Fprintf(page, ".TP\n\\fB%s\\fR\n\\&%s\n", roff(strings.TrimSpace(name)), roff(meaning))
		}
		describeCommands(page, command.Name+" ", command.VisibleCommands())
	}
}
