//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/urfave/cli/v2"
)

const (
	commandsPage   = "../../docs/commands.md"
	commandsMarker = "<!-- make docs writes the rest from the code -->\n"
	// A flag that so many commands have, word for word, is listed once.
	leastSharing = 3
)

// With -update, this writes the page.
func TestTheListOfCommandsIsCurrent(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(commandsPage)
	if err != nil {
		t.Fatal(err)
	}
	head, _, _ := strings.Cut(string(page), commandsMarker)
	wanted := head + commandsMarker + listCommands(t, flatten("", app.VisibleCommands()))
	if *update {
		if err := os.WriteFile(commandsPage, []byte(wanted), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != wanted {
		t.Error("docs/commands.md is out of date; run make docs")
	}
}

// flatten gives copies that have their whole names, such as "slurm prolog".
func flatten(parent string, commands []*cli.Command) (all []cli.Command) {
	for _, command := range commands {
		named := *command
		named.Name = parent + command.Name
		all = append(append(all, named), flatten(named.Name+" ", command.VisibleCommands())...)
	}
	return all
}

func listCommands(t *testing.T, commands []cli.Command) string {
	takers := map[string][]string{}
	for _, command := range commands {
		for _, flag := range command.VisibleFlags() {
			row := flagRow(t, flag)
			takers[row] = append(takers[row], command.Name)
		}
	}
	var page strings.Builder
	var shared []string
	for _, command := range commands {
		var own []string
		for _, flag := range command.VisibleFlags() {
			if row := flagRow(t, flag); len(takers[row]) < leastSharing {
				own = append(own, row)
			} else if !slices.Contains(shared, row) {
				shared = append(shared, row)
			}
		}
		page.WriteString(commandSection(command, own))
	}
	page.WriteString(sharedSection(shared, takers))
	page.WriteString("\n## Exit status\n\n")
	for _, status := range exitStatuses {
		fmt.Fprintf(&page, "- `%s` %s\n", status.command, status.meaning)
	}
	return page.String() + "\n" + otherExitStatuses + "\n"
}

// optionalFlag is a part of a synopsis that the table of flags repeats. It leaves such as [--pid N | DIR].
var optionalFlag = regexp.MustCompile(` \[-\S+(?: [^ \]]+)?\](?:\.\.\.)?`)

func commandSection(command cli.Command, rows []string) string {
	level := strings.Repeat("#", 2+strings.Count(command.Name, " "))
	text := fmt.Sprintf("\n%s %s\n\n%s%s.\n", level, command.Name, strings.ToUpper(command.Usage[:1]), command.Usage[1:])
	for line := range strings.Lines(command.UsageText) {
		// In a block of code, the manual's tests would run it.
		if line = optionalFlag.ReplaceAllString(strings.TrimSpace(line), ""); line != "gpuprof "+command.Name {
			text += "\n`" + line + "`\n"
		}
	}
	return text + flagTable(rows)
}

// sharedSection has a table for each set of commands.
func sharedSection(rows []string, takers map[string][]string) string {
	text := "\n## Shared flags\n"
	for len(rows) > 0 {
		commands := takers[rows[0]]
		isOfThese := func(row string) bool { return slices.Equal(takers[row], commands) }
		text += "\n" + ansi.Wordwrap("For `"+strings.Join(commands, "`, `")+"`:", 120, "") + "\n"
		text += flagTable(slices.DeleteFunc(slices.Clone(rows), func(row string) bool { return !isOfThese(row) }))
		rows = slices.DeleteFunc(rows, isOfThese)
	}
	return text
}

func flagTable(rows []string) string {
	if len(rows) == 0 {
		return ""
	}
	return "\nFlag and variable | Meaning\n--- | ---\n" + strings.Join(rows, "\n") + "\n"
}

// flagRow has the words of --help.
func flagRow(t *testing.T, flag cli.Flag) string {
	documented := flag.(cli.DocGenerationFlag)
	if documented.GetUsage() == "" {
		t.Errorf("--%s has no description", flag.Names()[0])
	}
	names, meaning, _ := strings.Cut(flag.String(), "\t")
	names, _, isRepeated := strings.Cut(strings.TrimSpace(names), " [ ")
	meaning, _, _ = strings.Cut(meaning, " [$")
	meaning = strings.TrimSuffix(meaning, " (default: false)")
	if isRepeated {
		meaning += "; may be repeated"
	}
	spellings := append(strings.Split(names, ", "), documented.GetEnvVars()...)
	return "`" + strings.Join(spellings, "`, `") + "` | " + strings.ReplaceAll(meaning, "|", `\|`)
}
