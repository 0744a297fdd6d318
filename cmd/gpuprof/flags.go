package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// variableOf gives a flag's environment variable, unless that is set and empty, as templates and job files leave it.
func variableOf(flag string) []string {
	name := "GPUPROF_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
	// An empty token is more likely a secret that went missing.
	if value, isSet := os.LookupEnv(name); isSet && strings.TrimSpace(value) == "" && flag != "token" {
		return nil
	}
	return []string{name}
}

// textFlag has no default value. otherwise, which may be empty, tells --help what happens without it.
func textFlag(name, otherwise, usage string) *cli.StringFlag {
	return &cli.StringFlag{Name: name, DefaultText: otherwise, Usage: usage, EnvVars: variableOf(name)}
}

func flagWithDefault(name, value, usage string) *cli.StringFlag {
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, EnvVars: variableOf(name)}
}

func switchFlag(name, usage string) *cli.BoolFlag {
	return &cli.BoolFlag{Name: name, Usage: usage, EnvVars: variableOf(name)}
}

func listFlag(name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, EnvVars: variableOf(name)}
}

func outputFlag(otherwise string) cli.Flag {
	flag := textFlag("output", otherwise, "write the run to `DIR`")
	flag.Aliases = []string{"o"}
	return flag
}

// addVerbose is for a command that does something itself.
func addVerbose(command *cli.Command) {
	flag := switchFlag("verbose", "log what gpuprof finds, attaches and writes")
	// A word such as yes is no reason to refuse a job.
	_, notBool := strconv.ParseBool(cmp.Or(os.Getenv("GPUPROF_VERBOSE"), "false"))
	isOdd := notBool != nil && flag.EnvVars != nil
	if isOdd {
		flag.EnvVars = nil
	}
	command.Flags = append(slices.Clip(command.Flags), flag)
	command.Before = func(c *cli.Context) error {
		if isOdd {
			warn("cannot use GPUPROF_VERBOSE; give true or false; going on without that setting")
		}
		if c.Bool("verbose") {
			slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})))
			slog.Debug("gpuprof started", "version", c.App.Version, "uid", os.Getuid())
		}
		return nil
	}
}

// noArguments refuses any word that is not a flag.
func noArguments(c *cli.Context, remedy string) error {
	if c.Args().Present() {
		return fmt.Errorf("cannot use %q here; %s", c.Args().First(), remedy)
	}
	return nil
}

// formatFlag refuses any other format, and leaves its value in lower case. The first is the default.
func formatFlag(formats ...string) *cli.StringFlag {
	flag := flagWithDefault("format", formats[0], "`FORMAT`: "+strings.Join(formats, ", "))
	flag.Action = func(c *cli.Context, format string) error {
		if last := len(formats) - 1; !slices.Contains(formats, strings.ToLower(format)) {
			return fmt.Errorf("unknown format %q; use --format %s or %s",
				format, strings.Join(formats[:last], ", "), formats[last])
		}
		return c.Set("format", strings.ToLower(format))
	}
	return flag
}

func workloadFlags() []cli.Flag {
	return []cli.Flag{
		textFlag("tokens-per-step", "", "`N` tokens that all ranks together take in a step, for tokens a second"),
		textFlag("samples-per-step", "", "`N` samples that all ranks together take in a step, for samples a second"),
		textFlag("flops-per-step", "", "`N` FLOPs of a step on all ranks together, such as 1.2e15, for MFU"),
		textFlag("peak-flops", "dense BF16, for known cards",
			"`N` FLOPs that one card can do in a second, such as 989T"),
	}
}

func workloadOf(c *cli.Context) (w trace.Workload, _ error) {
	var errs [4]error
	w.SamplesPerStep, errs[3] = parseAmount("--samples-per-step", c.String("samples-per-step"))
	w.TokensPerStep, errs[0] = parseAmount("--tokens-per-step", c.String("tokens-per-step"))
	w.FLOPsPerStep, errs[1] = parseAmount("--flops-per-step", c.String("flops-per-step"))
	w.PeakFLOPs, errs[2] = parseAmount("--peak-flops", c.String("peak-flops"))
	if w.PeakFLOPs != nil && *w.PeakFLOPs < 1e6 {
		w.PeakFLOPs = nil
		errs[2] = fmt.Errorf("--peak-flops %s is too little for any card; add its prefix, as in 989T",
			c.String("peak-flops"))
	}
	return w, cmp.Or(errs[:]...)
}

// flagsFirst moves a reading command's flags from after a directory, where people add them
// to their last command and where the flag parser has stopped looking.
func flagsFirst(args []string) []string {
	if len(args) < 2 || !slices.Contains(readingCommands, app.Command(args[1])) {
		return args
	}
	takesValue := func(name string) bool {
		return slices.ContainsFunc(app.Command(args[1]).Flags, func(f cli.Flag) bool {
			return slices.Contains(f.Names(), name) && f.(cli.DocGenerationFlag).TakesValue()
		})
	}
	flags, rest := slices.Clone(args[:2]), []string{"--"}
	for i := 2; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			return slices.Concat(flags, rest, args[i+1:])
		case len(arg) < 2 || arg[0] != '-':
			rest = append(rest, arg)
		case !takesValue(strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case i+1 == len(args):
			return append(flags, arg)
		default:
			flags, i = append(flags, arg, args[i+1]), i+1
		}
	}
	return append(flags, rest...)
}
