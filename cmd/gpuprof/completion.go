package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

// The library's own scripts for bash and zsh run the command line that is being typed, which here would start the job.
const (
	bashCompletion = `_gpuprof() {
	local word=${COMP_WORDS[COMP_CWORD]} choices= i
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} != -- ]] || return 0
	done
	if ((COMP_CWORD == 1)); then
		choices='%s'
	else
		case ${COMP_WORDS[1]}:$word in
%s		esac
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o bashdefault -o default -F _gpuprof gpuprof
`
	zshCompletion = `#compdef gpuprof
if ((CURRENT == 2)); then
	compadd -- %s
elif ((${words[(i)--]} < CURRENT)); then
	compset -N --
	_normal
else
	case $words[2]:$PREFIX in
%s		*) _files ;;
	esac
fi
`
)

var completionCommand = &cli.Command{
	Name:      "completion",
	Usage:     "print completions for a shell",
	UsageText: "gpuprof completion bash|zsh|fish",
	Action: func(c *cli.Context) (err error) {
		var script string
		switch strings.Join(c.Args().Slice(), " ") {
		case "bash":
			script = completions(c.App, bashCompletion, "\t\t%s) choices='%s' ;;\n")
		case "zsh":
			script = completions(c.App, zshCompletion, "\t\t%s) compadd -- %s ;;\n")
		case "fish":
			script, err = c.App.ToFishCompletion()
		default:
			err = errors.New("there are completions for three shells; name bash, zsh or fish")
		}
		if err == nil {
			_, err = io.WriteString(c.App.Writer, script)
		}
		return err
	},
}

// completions fills a script with the commands, and with a case for each one's flags and subcommands.
func completions(app *cli.App, script, caseLine string) string {
	var cases strings.Builder
	for _, command := range app.VisibleCommands() {
		if subcommands := commandNames(command.VisibleCommands()); len(subcommands) > 0 {
			fmt.Fprintf(&cases, caseLine, command.Name+":*", strings.Join(subcommands, " "))
		} else if flags := flagNames(command); len(flags) > 0 {
			fmt.Fprintf(&cases, caseLine, command.Name+":-*", "--"+strings.Join(flags, " --"))
		}
	}
	return fmt.Sprintf(script, strings.Join(commandNames(app.VisibleCommands()), " "), &cases)
}
