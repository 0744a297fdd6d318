package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/charmbracelet/x/term"
	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/export"
	"github.com/gpuprof/gpuprof/report/timeline"
	"github.com/gpuprof/gpuprof/tracer/capture"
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

var exportCommand = &cli.Command{
	Name:      "export",
	Usage:     "write chosen steps as a timeline for Perfetto or scalars for TensorBoard, or Python stacks for pprof",
	UsageText: "gpuprof export [--format perfetto|pprof|tensorboard] [--steps A:B] [-o FILE] DIR...",
	Flags: []cli.Flag{
		exportFormatFlag(),
		textFlag("steps", "the first 200", "export steps `A:B`, where B is not included"),
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write to `FILE`, which for tensorboard is a directory", DefaultText: "standard output"},
	},
	Action: func(c *cli.Context) error {
		if !c.IsSet("output") {
			return writeExport(c, c.App.Writer)
		}
		out := &lateFile{path: c.String("output")}
		// TensorBoard reads directories, and in them only files of such a name.
		if c.String("format") == "tensorboard" && !strings.Contains(filepath.Base(out.path), "tfevents") {
			out.dir, out.path = out.path, filepath.Join(out.path, export.TensorBoardFile)
		}
		if err := writeExport(c, out); err != nil {
			return err
		}
		return out.Close()
	},
}

func writeExport(c *cli.Context, out io.Writer) error {
	file, isFile := out.(*os.File)
	switch format := c.String("format"); {
	case format == "perfetto":
		return timeline.Write(out, timeline.Options{Dirs: c.Args().Slice(), Steps: c.String("steps"), Warn: warn})
	case isFile && term.IsTerminal(file.Fd()):
		return errors.New("that format is not text; name a place for it with -o")
	case format == "tensorboard":
		return export.TensorBoard(out, export.Options{Dirs: c.Args().Slice(), Steps: c.String("steps"), Warn: warn})
	case c.String("steps") != "":
		return errors.New("stacks are counted over stretches of steps, so --steps cannot choose them; leave it out")
	}
	return export.Pprof(out, export.Options{Dirs: c.Args().Slice(), Warn: warn})
}

// lateFile is created by its first write, so that a refusal leaves an older one as it was.
type lateFile struct {
	// dir, if it is set, is made too.
	dir, path string
	io.WriteCloser
}

func (f *lateFile) Write(data []byte) (int, error) {
	if f.WriteCloser == nil {
		if f.dir != "" {
			_ = os.MkdirAll(f.dir, 0o777) // Creating the file gives the error.
		}
		file, err := os.Create(f.path)
		if err != nil {
			return 0, fmt.Errorf("%w; give -o a file that you can write", err)
		}
		f.WriteCloser = file
	}
	return f.WriteCloser.Write(data)
}

// exportFormatFlag has no variable, since GPUPROF_FORMAT is for reports, and names none of these.
func exportFormatFlag() cli.Flag {
	flag := formatFlag("perfetto", "pprof", "tensorboard")
	flag.EnvVars = nil
	return flag
}
