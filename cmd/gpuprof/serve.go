package main

import (
	"cmp"
	"errors"

	"github.com/gpuprof/gpuprof/report/serve"
	"github.com/urfave/cli/v2"
)

const tokenVariable = "GPUPROF_TOKEN"

func serveCommand() *cli.Command {
	return &cli.Command{
		Name:      "serve",
		Usage:     "explore a run, a directory of runs or a store in the browser, and give Prometheus /metrics",
		UsageText: "gpuprof serve [--listen ADDR] [--token auto] [DIR...]",
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name:        "listen",
				Usage:       "`HOST:PORT` to listen on; any but loopback needs --token",
				DefaultText: "127.0.0.1:7719, or a free port",
				EnvVars:     []string{"GPUPROF_LISTEN"},
			},
			&cli.StringFlag{
				Name:    "token",
				Usage:   "`SECRET` that every request must have, or auto to make one up",
				EnvVars: []string{tokenVariable},
			},
		},
		Action: func(c *cli.Context) error {
			if c.IsSet("token") && c.String("token") == "" {
				return errors.New("the token is empty, which would let anybody in; use --token auto, or leave it out")
			}
			ctx, stop := interruptible(c)
			defer stop()
			return serve.Run(ctx, serve.Options{
				Dir: cmp.Or(c.Args().First(), "."), MoreDirs: c.Args().Tail(), Newest: !c.Args().Present(),
				Listen: c.String("listen"), Token: c.String("token"),
				OnListen: func(url string) { warn("serving at " + url) },
			})
		},
	}
}
