package main

import (
	"cmp"
	"errors"
	"os"
	"strings"
	"unsafe"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/report/serve"
)

var serveCommand = &cli.Command{
	Name:      "serve",
	Usage:     "explore a run, a directory of runs or a store in the browser, and give Prometheus /metrics",
	UsageText: "gpuprof serve [--listen ADDR] [--token auto] [DIR...]",
	Flags: []cli.Flag{
		textFlag("listen", "127.0.0.1:7719, or a free port",
			"`HOST:PORT` to listen on; any but loopback needs --token"),
		textFlag("token", "one that only other users need",
			"`SECRET` that every request must have, your own too, or auto to make one up"),
	},
	Action: func(c *cli.Context) error {
		// Prometheus trims its credentials_file too.
		token := strings.Clone(strings.TrimSpace(c.String("token")))
		hideTokenFromPs()
		if c.IsSet("token") && token == "" {
			return errors.New("the token is empty; give one, use --token auto, or leave it out")
		}
		return serve.Run(interruptible(c), serve.Options{
			Dirs: append([]string{cmp.Or(c.Args().First(), ".")}, c.Args().Tail()...), Newest: !c.Args().Present(),
			Listen: c.String("listen"), Token: token,
			OnListen: func(url string) { say("serving at " + url) },
			OnShare:  func(url string) { say("other users need " + url) },
		})
	},
}

// hideTokenFromPs overwrites the flag's value. On Unix, os.Args is the very memory that ps shows to every user.
func hideTokenFromPs() {
	for i, arg := range os.Args {
		name, value, isJoined := strings.Cut(arg, "=")
		if name != "--token" && name != "-token" {
			continue
		}
		if !isJoined && i+1 < len(os.Args) {
			value = os.Args[i+1]
		}
		if value != "auto" {
			copy(unsafe.Slice(unsafe.StringData(value), len(value)), strings.Repeat("*", len(value)))
		}
	}
}
