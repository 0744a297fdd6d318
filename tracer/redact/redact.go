// Package redact takes secrets out of command lines, and out of text that may quote one.
// docs/format.md says what counts as one.
//
// It is gpuprof's own plumbing, and not meant for users.
package redact

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// Mark stands where a secret was. It needs no quoting in a shell, a URL, JSON or Markdown.
const Mark = "REDACTED"

const namePattern = `[-+]*\w[\w.-]*`

var (
	nameAlone = regexp.MustCompile(`^` + namePattern + `$`)
	// pair is how an argument starts that is a setting or an HTTP header.
	pair = regexp.MustCompile(`^(` + namePattern + `)(=|: )`)
	// scriptFlag is a shell's -c, alone or after others as in -lc.
	scriptFlag = regexp.MustCompile(`^-[a-z]*c$`)
	// moreWords tells "TOKEN=x python train.py" from one value with spaces in it.
	moreWords = regexp.MustCompile(`\s(--\w|python|\S+\.(py|sh)\b)`)
)

// Command gives a copy of a command line, with as many words and no secret.
func Command(words []string) []string {
	clean := slices.Clone(words)
	var program, previous string
	for i, word := range words {
		switch {
		case nameAlone.MatchString(previous) && followsName(previous, word), isShortPassword(program, previous, word):
			clean[i] = Mark
		case scriptFlag.MatchString(previous) && strings.ContainsAny(word, " \n;"):
			clean[i] = Text(word)
		case shortFlags[program] != nil:
			// The shapes know these programs' passwords only beside the program's name.
			clean[i] = strings.TrimPrefix(byShape(program+" "+argument(word)), program+" ")
		default:
			clean[i] = argument(word)
		}
		program, previous = programAfter(program, word), word
	}
	return clean
}

// argument differs from Text in that no shell will split it, so a value runs to its end.
func argument(word string) string {
	start := pair.FindStringSubmatch(word)
	if start == nil || moreWords.MatchString(word) {
		return Text(word)
	}
	name, value := start[1], word[len(start[0]):]
	if isSecretOf(name, kindOf(name), value) {
		return byShape(start[0]) + Mark
	}
	// As in --env=PASSWORD=x.
	if strings.HasPrefix(name, "-") && !strings.HasPrefix(value, "-") && pair.MatchString(value) {
		return byShape(start[0]) + argument(value)
	}
	return Text(word)
}

// Text gives a script, a JSON value, a URL or a message with no secret. It may have been cut short.
func Text(text string) string { return byShape(byName(text)) }

// Report is Text for each line of a report, so that a title cut short inside a quote costs no other line.
func Report(text string) string {
	lines := lo.Map(strings.Split(text, "\n"), func(line string, _ int) string { return Text(line) })
	return strings.Join(lines, "\n")
}

// Optional is Text for what may be missing.
func Optional(text *string) *string {
	if text == nil {
		return nil
	}
	return new(Text(*text))
}

// Settings gives a copy of some names and values, with no secret.
func Settings(settings map[string]string) map[string]string {
	if settings == nil {
		return nil
	}
	return lo.MapValues(settings, func(value, name string) string {
		return lo.Ternary(isSecretOf(name, kindOf(name), value), Mark, Text(value))
	})
}
