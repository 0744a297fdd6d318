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

var importCommand = &cli.Command{
	Name:      "import",
	Usage:     "make a run of torch.profiler's traces, and report on it",
	UsageText: "gpuprof import [-o DIR] TRACE...",
	Flags:     []cli.Flag{outputFlag("gpuprof-imported-XXXX")},
	Action:    importTraces,
}

func importTraces(c *cli.Context) error {
	// The heap is mostly events with no pointers, so collecting it often costs little and keeps it small.
	debug.SetGCPercent(15)
	dir := cmp.Or(c.String("output"), randomName("gpuprof-imported"))
	r := runReport{Summary: report.New()}
	opts := capture.ImportOptions{Traces: c.Args().Slice(), Dir: dir, Warn: warn, OnRows: r.Add, Report: r.finish}
	if err := capture.Import(interruptible(c), opts); err != nil {
		return err
	}
	_, err := r.text.WriteTo(c.App.Writer)
	_, _ = fmt.Fprintf(c.App.ErrWriter, "\nSaved in %s\n", dir)
	return err
}

func randomName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:4]) }

// runReport is made from the rows of a run as this process writes them.
type runReport struct {
	*report.Summary
	text bytes.Buffer
}

// finish gives the text of report.txt.
func (r *runReport) finish(manifest trace.Manifest) []byte {
	r.AddManifest(manifest)
	_ = r.WriteText(&r.text)
	return r.text.Bytes()
}
