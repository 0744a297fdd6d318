package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/charmbracelet/x/ansi"
	"github.com/urfave/cli/v2"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/serve"
	"github.com/gpuprof/gpuprof/report/watch"
	"github.com/gpuprof/gpuprof/tracer/capture"
	"github.com/gpuprof/gpuprof/tracer/stacks"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var watchCommand = &cli.Command{
	Name:      "watch",
	Usage:     "show a run in the terminal while it is recorded",
	UsageText: "gpuprof watch [DIR]",
	Action: untilInterrupted(func(c *cli.Context, dir string) error {
		return watch.Run(c.Context, dir, c.App.Writer)
	}),
}

// untilInterrupted runs a live view of the directory that was named, or of this one.
func untilInterrupted(view func(c *cli.Context, dir string) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.NArg() > 1 {
			return fmt.Errorf("%s takes one directory; name a run, or the directory that holds the runs", c.Command.Name)
		}
		c.Context = interruptible(c)
		return view(c, cmp.Or(c.Args().First(), "."))
	}
}

// exitNotCaptured is for a job that was asked, and could not.
const exitNotCaptured = 1

var captureCommand = &cli.Command{
	Name:      "capture",
	Usage:     "run PyTorch's profiler for a few steps of a running job, and report on it",
	UsageText: "gpuprof capture [--steps N] [DIR]",
	Flags: []cli.Flag{
		&cli.Int64Flag{Name: "steps", Value: 3, Usage: "capture `N` steps", EnvVars: variableOf("steps")},
	},
	Action: untilInterrupted(captureSteps),
}

func captureSteps(c *cli.Context, dir string) error {
	result, err := capture.Request(c.Context, dir, c.Int64("steps"))
	if err != nil {
		return err
	}
	hasSteps := slices.ContainsFunc(result.Parts, func(part trace.Capture) bool { return part.Steps > 0 })
	if part := result.Parts[0]; !hasSteps && part.Problem != nil {
		remedy := ptr.Deref(part.Remedy, "ask again once that has changed")
		return cli.Exit(fmt.Sprintf("nothing was captured: %s; %s", *part.Problem, remedy), exitNotCaptured)
	}
	summary, err := report.Load(result.Dir)
	if err != nil {
		return err
	}
	return summary.WriteText(c.App.Writer)
}

var stacksCommand = &cli.Command{
	Name:      "stacks",
	Usage:     "show where each rank of a running job is now, with like ones together",
	UsageText: "gpuprof stacks [--pid N | DIR]",
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "pid", Usage: "read process `N` and its descendants, which need not be recorded"},
		formatFlag("text", "json"),
	},
	Action: untilInterrupted(showStacks),
}

func readStacks(c *cli.Context, dir string) (*stacks.Result, error) {
	if !c.IsSet("pid") {
		return stacks.Request(c.Context, dir)
	}
	if c.Args().Present() {
		return nil, errors.New("stacks takes one job; name it with either --pid N or its run's directory")
	}
	pid, err := parsePID(c.String("pid"))
	if err != nil {
		return nil, err
	}
	return stacksOf(pid)
}

func showStacks(c *cli.Context, dir string) error {
	result, err := readStacks(c, dir)
	if err != nil {
		return err
	} else if c.String("format") == "json" {
		return json.NewEncoder(c.App.Writer).Encode(result)
	}
	var lines []string
	if result.AtHang {
		lines = append(lines, "The job has ended. When it was found to hang:", "")
	}
	for _, group := range result.Groups {
		lines = append(lines, group.Summary())
		for _, frame := range slices.Backward(group.Frames) {
			lines = append(lines, fmt.Sprintf("    %s (%s:%d)", frame.Function, frame.File, frame.Line))
		}
		lines = append(lines, "")
	}
	if len(result.Silent) > 0 {
		lines = append(lines, "No answer came from "+strings.Join(result.Silent, ", ")+".", "")
	}
	_, err = io.WriteString(c.App.Writer, ansi.Strip(strings.Join(lines, "\n")))
	return err
}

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
