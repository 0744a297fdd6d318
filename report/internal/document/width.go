package document

import (
	"strings"
	"unicode"

	"github.com/olekukonko/tablewriter/pkg/twwidth"
)

const ellipsis = "..."

// Printable replaces whatever could move the cursor or restyle a terminal.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return '?'
		}
		return r
	}, s)
}

// runeWidth errs on the wide side, as terminals disagree about combining marks.
func runeWidth(r rune) int {
	if r <= unicode.MaxASCII {
		return 1
	}
	return max(twwidth.Width(string(r)), 1)
}

func width(s string) (columns int) {
	for _, r := range s {
		columns += runeWidth(r)
	}
	return columns
}

// Prefix is as much of s as fits in columns.
func Prefix(s string, columns int) string {
	for i, r := range s {
		columns -= runeWidth(r)
		if columns < 0 {
			return s[:i]
		}
	}
	return s
}

// Clip makes s printable and at most columns wide.
func Clip(s string, columns int) string {
	s = Printable(s)
	if width(s) <= columns {
		return s
	}
	return Prefix(s, max(columns-len(ellipsis), 0)) + ellipsis
}

// Ending keeps the end of s, which is what tells paths apart.
func Ending(s string, columns int) string {
	s = Printable(s)
	if width(s) <= columns {
		return s
	}
	runes := []rune(s)
	for width(string(runes)) > columns-len(ellipsis) {
		runes = runes[max(len(runes)-columns, 1):]
	}
	return ellipsis + string(runes)
}
