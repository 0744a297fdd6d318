package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/samber/lo"
	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// nearest gives the name that a word is a slip for, or is the start of, or "".
func nearest(word string, names []string) (found string) {
	const leastPrefix = 3
	word = strings.ToLower(word)
	// Two letters that have changed places count as two edits.
	most := min(2, len(word)-1)
	for _, name := range names {
		distance := levenshtein.ComputeDistance(word, name)
		if len(word) >= leastPrefix && strings.HasPrefix(name, word) {
			distance = min(distance, 1)
		}
		// Almost any short word is two edits from a short name.
		if distance > len(word)/2 && !lo.ElementsMatch([]byte(word), []byte(name)) {
			continue
		}
		if distance <= most {
			found, most = name, distance-1
		}
	}
	return found
}

// withoutCommand is the action of a command that only has others below it.
func withoutCommand(remedy string) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.Args().Present() {
			return unknownCommand(c)
		}
		return errors.New("no command given; " + remedy)
	}
}

// unknownCommand offers to profile only what could be a job.
func unknownCommand(c *cli.Context) error {
	word, typed := c.Args().First(), strings.Join(redact.Command(c.Args().Slice()), " ")
	_, notFound := exec.LookPath(word)
	meant := nearest(word, commandNames(c.Command.VisibleCommands()))
	switch {
	case trace.IsRun(word):
		return fmt.Errorf("%q is a run, and not a command; use `gpuprof report %s`", word, word)
	case notFound != nil && meant != "":
		return fmt.Errorf("%q is not a command; did you mean `%s %s`?", word, c.Command.HelpName, meant)
	case c.Command.Name != c.App.Name:
		return fmt.Errorf("%q is not a command; see `%s --help`", word, c.Command.HelpName)
	case strings.HasSuffix(word, ".py") && notFound != nil:
		return fmt.Errorf("%q is not a command; to profile it, use `gpuprof run -- python %s`", word, typed)
	case notFound == nil || c.NArg() > 1:
		return fmt.Errorf("%q is not a command; to profile it, use `gpuprof run -- %s`", word, typed)
	}
	return fmt.Errorf("%q is not a command; see `gpuprof --help`", word)
}

// usageError names the flag that an unknown one is a slip for. The flag package has only words for that error.
func usageError(code int) cli.OnUsageErrorFunc {
	return func(c *cli.Context, err error, _ bool) error {
		word, isUnknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
		if meant := nearest(word, flagNames(c.Command)); isUnknown && meant != "" {
			return cli.Exit(fmt.Sprintf("%v; did you mean --%s?", err, meant), code)
		}
		return cli.Exit(fmt.Sprintf("%v; see `%s --help`", err, c.Command.HelpName), code)
	}
}

func commandNames(commands []*cli.Command) []string {
	return lo.Map(commands, func(command *cli.Command, _ int) string { return command.Name })
}

func flagNames(command *cli.Command) []string {
	return lo.Map(command.VisibleFlags(), func(flag cli.Flag, _ int) string { return flag.Names()[0] })
}
