package text

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/pkg/twwidth"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
)

const (
	ellipsis = "..."
	indent   = "  "
	// maxParagraph is the most lines that one message may take.
	maxParagraph = 6
)

// lines is part of a report. Its methods keep each line printable and on the screen.
type lines []string

// line adds one line, cut if it is too long.
func (l *lines) line(s string) {
	*l = append(*l, strings.TrimRight(clip(s, screenWidth), " "))
}

// sayf adds a message, wrapped with a hanging indent.
func (l *lines) sayf(format string, args ...any) {
	rest := printable(fmt.Sprintf(format, args...))
	margin := rest[:len(rest)-len(strings.TrimLeft(rest, " "))] + indent
	for n := 1; n < maxParagraph && width(rest) > screenWidth; n++ {
		cut := len(prefix(rest, screenWidth))
		if space := strings.LastIndexByte(rest[:cut+1], ' '); space > len(margin) {
			cut = space
		}
		l.line(rest[:cut])
		rest = margin + strings.TrimLeft(rest[cut:], " ")
	}
	l.line(rest)
}

// sayAll adds those of the messages that are not empty.
func (l *lines) sayAll(messages ...string) {
	for _, message := range messages {
		if message != "" {
			l.sayf("%s", message)
		}
	}
}

// table adds rows, the first being the header. Columns are aligned as align
// spells, with 'l' for left and 'r' for right.
func (l *lines) table(align string, rows [][]string) {
	var alignment tw.Alignment
	for _, side := range align {
		alignment = append(alignment, map[rune]tw.Align{'l': tw.AlignLeft, 'r': tw.AlignRight}[side])
	}
	var out strings.Builder
	table := tablewriter.NewTable(&out,
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders:  tw.BorderNone,
			Settings: tw.Settings{Separators: tw.SeparatorsNone, Lines: tw.LinesNone},
		})),
		tablewriter.WithAlignment(alignment),
		tablewriter.WithPadding(tw.Padding{Right: "  ", Overwrite: true}),
		tablewriter.WithTrimSpace(tw.Off),
		tablewriter.WithRowAutoWrap(tw.WrapNone),
	)
	// Neither fails on strings written to memory.
	_ = table.Bulk(rows)
	_ = table.Render()
	for row := range strings.Lines(out.String()) {
		l.line(strings.TrimRight(row, " \n"))
	}
}

// printable replaces whatever could move the cursor or restyle a terminal.
func printable(s string) string {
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

// prefix is as much of s as fits in columns.
func prefix(s string, columns int) string {
	for i, r := range s {
		if columns -= runeWidth(r); columns < 0 {
			return s[:i]
		}
	}
	return s
}

// clip makes s printable and at most columns wide.
func clip(s string, columns int) string {
	if s = printable(s); width(s) <= columns {
		return s
	}
	return prefix(s, columns-len(ellipsis)) + ellipsis
}

// Ending keeps the end of s, which is what tells paths apart.
func Ending(s string, columns int) string {
	if s = printable(s); width(s) <= columns {
		return s
	}
	runes := []rune(s)
	for width(string(runes)) > columns-len(ellipsis) {
		runes = runes[max(len(runes)-columns, 1):]
	}
	return ellipsis + string(runes)
}

// Clip makes s printable and at most columns wide.
func Clip(s string, columns int) string { return clip(s, max(columns, len(ellipsis))) }
