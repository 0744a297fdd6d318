package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/cmd/internal/setting"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// readingCommands need no privilege, and build for any system.
func readingCommands() []*cli.Command {
	commands := []*cli.Command{
		reportCommand(), diffCommand(), checkCommand(), exportCommand(), watchCommand(), serveCommand(),
		importCommand(), captureCommand(), stacksCommand(), compactCommand(),
	}
	for _, command := range commands {
		command.HideHelpCommand, command.OnUsageError = true, usageError(exitUsage)
	}
	return commands
}

// flagsFirst moves a reading command's flags from after a directory, where people add them
// to their last command and where the flag parser has stopped looking.
func flagsFirst(args []string) []string {
	commands := addVerbose(readingCommands())
	at := slices.IndexFunc(commands, func(c *cli.Command) bool { return len(args) > 1 && c.Name == args[1] })
	if at < 0 {
		return args
	}
	takesValue := func(name string) bool {
		return slices.ContainsFunc(commands[at].Flags, func(f cli.Flag) bool {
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

func formatFlag(formats ...string) cli.Flag {
	return &cli.StringFlag{
		Name:    "format",
		Value:   formats[0],
		Usage:   "`FORMAT`: " + strings.Join(formats, ", "),
		EnvVars: []string{"GPUPROF_FORMAT"},
	}
}

func formatOf(c *cli.Context, formats ...string) (string, error) {
	format := strings.ToLower(c.String("format"))
	if !slices.Contains(formats, format) {
		return "", fmt.Errorf("unknown format %q; use --format %s or %s",
			c.String("format"), strings.Join(formats[:len(formats)-1], ", "), formats[len(formats)-1])
	}
	return format, nil
}

func workloadFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name:    "tokens-per-step",
			Usage:   "`N` tokens that all ranks together take in a step, for tokens a second",
			EnvVars: []string{"GPUPROF_TOKENS_PER_STEP"},
		},
		&cli.StringFlag{
			Name:    "samples-per-step",
			Usage:   "`N` samples that all ranks together take in a step, for samples a second",
			EnvVars: []string{"GPUPROF_SAMPLES_PER_STEP"},
		},
		&cli.StringFlag{
			Name:    "flops-per-step",
			Usage:   "`N` FLOPs of a step on all ranks together, such as 1.2e15, for MFU",
			EnvVars: []string{"GPUPROF_FLOPS_PER_STEP"},
		},
		&cli.StringFlag{
			Name:        "peak-flops",
			Usage:       "`N` FLOPs that one card can do in a second, such as 989T",
			DefaultText: "dense BF16, for known cards",
			EnvVars:     []string{"GPUPROF_PEAK_FLOPS"},
		},
	}
}

func workloadOf(c *cli.Context) (w trace.Workload, _ error) {
	var errs [4]error
	w.SamplesPerStep, errs[3] = setting.Amount("--samples-per-step", c.String("samples-per-step"))
	w.TokensPerStep, errs[0] = setting.Amount("--tokens-per-step", c.String("tokens-per-step"))
	w.FLOPsPerStep, errs[1] = setting.Amount("--flops-per-step", c.String("flops-per-step"))
	w.PeakFLOPs, errs[2] = setting.Amount("--peak-flops", c.String("peak-flops"))
	if w.PeakFLOPs != nil && *w.PeakFLOPs < 1e6 {
		w.PeakFLOPs = nil
		errs[2] = fmt.Errorf("--peak-flops %s is too little for any card; add its prefix, as in 989T", c.String("peak-flops"))
	}
	return w, cmp.Or(errs[:]...)
}
