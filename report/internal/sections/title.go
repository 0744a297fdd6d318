package sections

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// titleWidth leaves room for "gpuprof: " on a screen.
const titleWidth = 91

// gap stands for words that are left out.
const gap = "..."

// Title is the command as it would be typed.
func Title(r *model.Report) string {
	if len(r.Job.Command) == 0 {
		return "run " + units.Or(r.RunID, document.Printable)
	}
	return asTyped(r.Job.Command)
}

func asTyped(command []string) string {
	var words []string
	for _, word := range command {
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$&|;<>()*?`") {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words = append(words, word)
	}
	return document.Printable(strings.Join(words, " "))
}

func (l *section) title(r *model.Report) string {
	if len(r.Job.Command) == 0 {
		return document.Clip(Title(r), titleWidth)
	}
	return Shortened(r.Job.Command, titleWidth)
}

// Shortened fits a command to a width. The script says most about a job, so directories and the
// launcher's flags give way first, and the script's own arguments are cut last.
func Shortened(command []string, columns int) string {
	fits := func(words []string) bool { return document.Clip(asTyped(words), columns) == asTyped(words) }
	// A shell's command line is one word, with the script inside it.
	if at := slices.Index(command, "-c"); !fits(command) && at > 0 && at+1 < len(command) && strings.HasSuffix(command[at-1], "sh") {
		line, inner := command[at+1], strings.Fields(command[at+1])
		if script := scriptIn(inner); script > 1 {
			command = slices.Concat(command[:at+1], []string{gap + " " + line[strings.Index(line, inner[script]):]}, command[at+2:])
		}
	}
	script := scriptIn(command)
	if fits(command) || script < 0 {
		return document.Clip(asTyped(command), columns)
	}
	words := slices.Clone(command)
	words[0] = path.Base(words[0])
	kept := script
	if script > 0 && words[script-1] == "-m" {
		kept--
	}
	if !fits(words) && kept > 1 {
		words, script = slices.Replace(words, 1, kept, gap), script-kept+2
	}
	if !fits(words) && strings.Contains(words[script], "/") {
		words[script] = gap + "/" + path.Base(words[script])
	}
	return document.Clip(asTyped(words), columns)
}

var (
	// takesModule is a program for which -m names a Python module.
	takesModule = regexp.MustCompile(`(^|/)(python[\d.]*t?|torchrun|accelerate|deepspeed|uv)$`)
	// launcher is a module that runs another script.
	launcher = regexp.MustCompile(`^(torch\.distributed|accelerate\.commands|deepspeed\.launcher)\.`)
)

// scriptIn gives the place of the Python file or module that a command runs, or else of its shell script, or -1.
func scriptIn(command []string) int {
	for i, word := range command {
		isModule := i > 0 && (command[i-1] == "-m" || command[i-1] == "--module") &&
			slices.ContainsFunc(command[:i], takesModule.MatchString) && !launcher.MatchString(word)
		if (isModule || strings.HasSuffix(word, ".py")) && !strings.HasPrefix(word, "-") {
			return i
		}
	}
	return slices.IndexFunc(command, func(word string) bool { return strings.HasSuffix(word, ".sh") })
}
