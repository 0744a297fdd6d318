package main

import (
	"fmt"
	"io"
	"os"

	"github.com/gpuprof/gpuprof/report/timeline"
	"github.com/urfave/cli/v2"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name:      "export",
		Usage:     "write chosen steps as a timeline that Perfetto opens",
		UsageText: "gpuprof export [--steps A:B] [-o FILE] DIR...",
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name:        "steps",
				Usage:       "steps from `A:B`, where B is not included",
				DefaultText: "the first 200",
				EnvVars:     []string{"GPUPROF_STEPS"},
			},
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write to `FILE`", DefaultText: "standard output"},
		},
		Action: func(c *cli.Context) error {
			opts := timeline.Options{Dirs: c.Args().Slice(), Steps: c.String("steps"), Warn: warn}
			if !c.IsSet("output") {
				return timeline.Write(c.App.Writer, opts)
			}
			out := &lateFile{path: c.String("output")}
			if err := timeline.Write(out, opts); err != nil {
				return err
			}
			return out.Close()
		},
	}
}

// lateFile is created by its first write, so that a refusal leaves an older one as it was.
type lateFile struct {
	path string
	io.WriteCloser
}

func (f *lateFile) Write(data []byte) (int, error) {
	if f.WriteCloser == nil {
		file, err := os.Create(f.path)
		if err != nil {
			return 0, fmt.Errorf("%w; give -o a file that you can write", err)
		}
		f.WriteCloser = file
	}
	return f.WriteCloser.Write(data)
}
