package doctor

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"unicode"
)

const (
	pageWidth = 100
	indent    = "  "
)

// page is text that fits the screen and, whatever a remote host sent, cannot drive the terminal.
type page struct{ strings.Builder }

// heading starts a section.
func (p *page) heading(format string, args ...any) {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
	p.hang("", fmt.Sprintf(format, args...))
}

// field writes a label, and a value that wraps in its own column.
func (p *page) field(labelWidth int, label, value string) {
	p.hang(fmt.Sprintf("%s%-*.*s  ", indent, labelWidth, labelWidth, label), value)
}

// hang wraps text at spaces, under the end of lead.
func (p *page) hang(lead, text string) {
	lead, text = printable(lead), printable(text)
	for room := pageWidth - len(lead); len(text) > room; lead = strings.Repeat(" ", len(lead)) {
		cut := strings.LastIndexByte(text[:room+1], ' ')
		if cut <= 0 {
			cut = room
		}
		p.line(lead + text[:cut])
		text = strings.TrimLeft(text[cut:], " ")
	}
	p.line(lead + text)
}

func (p *page) line(s string) { p.WriteString(strings.TrimRight(s, " ") + "\n") }

// table aligns rows, the first being the header, with gap spaces between columns.
func (p *page) table(gap int, rows [][]string) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, gap, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(columns, strings.Join(each(row, printable), "\t"))
	}
	_ = columns.Flush()
	for row := range strings.Lines(aligned.String()) {
		p.hang(indent, strings.TrimRight(row, " \n"))
	}
}

// printable leaves only ASCII, so that a byte is a column on every terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case r < ' ' || r > '~':
			return '?'
		}
		return r
	}, s)
}
