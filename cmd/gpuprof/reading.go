package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// readingCommands need no privilege, and build for any system.
func readingCommands() []*cli.Command {
	return []*cli.Command{
		reportCommand(), diffCommand(), checkCommand(), exportCommand(), watchCommand(), serveCommand(),
		importCommand(), captureCommand(), stacksCommand(), compactCommand(),
	}
}

// flagsFirst moves a reading command's flags from after a directory, where people add them
// to their last command and where the flag parser has stopped looking.
func flagsFirst(args []string) []string {
	commands := readingCommands()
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
