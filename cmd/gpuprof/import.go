package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/capture"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name:      "import",
		Usage:     "make a run of torch.profiler's traces, and report on it",
		UsageText: "gpuprof import [-o DIR] TRACE...",
		Flags: []cli.Flag{&cli.StringFlag{
			Name: "output", Aliases: []string{"o"}, EnvVars: []string{"GPUPROF_OUTPUT"},
			Usage: "write the run to `DIR`", DefaultText: "gpuprof-imported-XXXX",
		}},
		Action: importTraces,
	}
}

func importTraces(c *cli.Context) error {
	// The heap is mostly events with no pointers, so collecting it often costs little and keeps it small.
	debug.SetGCPercent(15)
	summary := report.New()
	var text bytes.Buffer
	opts := capture.ImportOptions{
		Traces: c.Args().Slice(),
		Dir:    cmp.Or(c.String("output"), "gpuprof-imported-"+strings.ToLower(rand.Text()[:4])),
		Warn:   warn,
		OnRows: summary.Add,
		Report: func(manifest trace.Manifest) []byte {
			summary.AddManifest(manifest)
			_ = summary.WriteText(&text)
			return text.Bytes()
		},
	}
	ctx, stop := interruptible(c)
	defer stop()
	if err := capture.Import(ctx, opts); err != nil {
		return err
	}
	_, err := text.WriteTo(c.App.Writer)
	_, _ = fmt.Fprintf(c.App.ErrWriter, "\nSaved in %s\n", opts.Dir)
	return err
}
