package redact

import (
	"regexp"
	"strings"
)

// quotePattern is a quote, perhaps escaped for the JSON string or the shell's word that it is in.
const quotePattern = `(?:'\\''|'"'"'|\\*["'])`

var (
	anyName = regexp.MustCompile(namePattern)
	// assigns follows the name in a=b, "a": b and env["a"] = b.
	assigns = regexp.MustCompile(`^` + quotePattern + `?\]?(?:[ \t]+=[ \t]*|=|:[ \t]*)`)
	// separates follows the name in --a b, over a continued line too, and in ["--a", "b"].
	separates = regexp.MustCompile(`^(?:(?:[ \t]|\\\r?\n)+|` + quotePattern + `(?:,\s*|\s+))`)
	// setsDefault comes before a name whose value is the next argument.
	setsDefault = regexp.MustCompile(`(setdefault|putenv)\(\\*["']$`)
	scheme      = regexp.MustCompile(`^(?i:bearer|basic|token) +`)
	opening     = regexp.MustCompile(`^` + quotePattern)
	// bracketed is a list, a table or a shell's substitution.
	bracketed = regexp.MustCompile(`^(?:\[[^]\n]*\]|\$?\{[^}\n]*\}|\$\([^)\n]*\))`)
	// boundary ends a value that has no quotes, unless it starts with a backslash.
	boundary = regexp.MustCompile(`\\[ ;&|]|[\s;&|]|,\\*["']?[\w.-]+\\*["']?[=:]`)
)

// byName replaces the values that their names give away.
func byName(text string) string {
	var clean strings.Builder
	var program string
	copied := 0
	for _, at := range anyName.FindAllStringIndex(text, -1) {
		if at[0] < copied {
			continue
		}
		before, name, after := text[:at[0]], text[at[0]:at[1]], text[at[1]:]
		from, to := secretAfter(program, before, name, nearby(after))
		if from < to {
			from, to = secretAfter(program, before, name, after)
		}
		if from < to {
			clean.WriteString(text[copied:at[1]+from] + Mark)
			copied = at[1] + to
		}
		program = programAfter(program, name)
	}
	return clean.String() + text[copied:]
}

// nearby is enough to tell a secret by. Searching all the rest after every name would take quadratic time.
func nearby(after string) string { return after[:min(len(after), 256)] }

// secretAfter gives the part of after that is the secret of a name, which is empty if it has none.
func secretAfter(program, before, name, after string) (from, to int) {
	k := kindOf(name)
	isInQuery := strings.HasSuffix(before, "?") || strings.HasSuffix(before, "&")
	if k == doubtful && isInQuery && strings.HasPrefix(after, "=") {
		k = secret // A URL's signature.
	}
	if k == ordinary && program == "" {
		return 0, 0
	}
	gap := assigns.FindString(after)
	if setsDefault.MatchString(before[max(len(before)-16, 0):]) {
		gap = separates.FindString(after)
	}
	if gap == "" {
		gap = separates.FindString(after)
		from, to = valueAt(after, len(gap))
		if word := after[from:to]; gap != "" && (followsName(name, word) || isShortPassword(program, name, word)) {
			return from, to
		}
		return 0, 0
	}
	// A colon also follows a host, a file in a message, and a namespace of C++.
	if gap[0] == ':' && (strings.HasSuffix(before, "/") || strings.HasPrefix(after, "::")) {
		return 0, 0
	}
	from, to = valueAt(after, len(gap))
	// In 'PASSWORD=two words', the quote opens before the name.
	if outer := before[max(len(before)-1, 0):]; (outer == `"` || outer == `'`) && !opening.MatchString(after) {
		if end := closing(nearby(after), len(gap), outer); end > to && !moreWords.MatchString(after[:end]) {
			to = max(to, len(strings.TrimRight(after[:end], `\`)))
		}
	}
	if !isSecretOf(name, k, after[from:to]) {
		return 0, 0
	}
	return from, to
}

// valueAt finds the value that starts at an offset, without its quotes.
func valueAt(text string, start int) (from, to int) {
	if quote := opening.FindString(text[start:]); quote != "" {
		return start + len(quote), closing(text, start+len(quote), quote)
	}
	from = start + len(scheme.FindString(text[start:]))
	least := from + len(bracketed.FindString(text[from:]))
	for to = least; ; {
		next := boundary.FindStringIndex(text[to:])
		if next == nil {
			to = len(text)
			break
		}
		if text[to+next[0]] != '\\' {
			to += next[0]
			break
		}
		to += next[1]
	}
	// These close whatever the name is in.
	return from, least + len(strings.TrimRight(text[least:to], "\\\"'`,:)]}"))
}

// closing finds the quote that ends a value, or else the end of the text.
func closing(text string, from int, quote string) int {
	for at := from; at < len(text); at++ {
		switch rest := text[at:]; {
		case quote == `'` && len(opening.FindString(rest)) >= len(`'\''`):
			at += len(opening.FindString(rest)) - 1
		case strings.HasPrefix(rest, quote):
			return at
		case rest[0] == '\\':
			at++
		}
	}
	return len(text)
}
