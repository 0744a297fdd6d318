package document

import (
	"cmp"
	"slices"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
	"github.com/samber/lo"
)

const (
	// screenWidth is never exceeded. screenHeight is an aim, and gives way to things that went wrong.
	screenWidth  = 100
	screenHeight = 48
	// maxParagraph is the most lines that one message may take.
	maxParagraph = 6
)

// lines is plain text. Its methods keep each line printable and on the screen.
type lines []string

// plain draws everything, and then again without the rows that give way.
func (d Document) plain() lines {
	return d.draw(len(d.draw(0)) - screenHeight)
}

func (d Document) draw(excess int) (l lines) {
	var runsOn bool
	for _, s := range d {
		if len(s.Blocks) == 0 {
			continue
		}
		if len(l) > 0 && (!runsOn || excess <= 0) {
			l.line("")
		}
		runsOn = s.RunsOn
		for _, b := range s.Blocks {
			l.block(b, excess)
		}
	}
	return l
}

func (l *lines) block(b *Block, excess int) {
	text := lo.Ternary(b.Item, Indent, "") + b.Text
	switch {
	case b.Table != nil:
		l.table(b.Table, excess)
	case b.Finding != nil:
		l.wrap(b.Finding.Summary)
		l.wrap(Indent + b.Finding.Evidence)
		l.wrap(Indent + b.Finding.Advice)
	case b.OneLine:
		l.line(text)
	default:
		l.wrap(text)
	}
}

// line adds one line, cut if it is too long.
func (l *lines) line(s string) {
	*l = append(*l, strings.TrimRight(Clip(s, screenWidth), " "))
}

// wrap adds a message with a hanging indent.
func (l *lines) wrap(text string) {
	rest := Printable(text)
	margin := rest[:len(rest)-len(strings.TrimLeft(rest, " "))] + Indent
	for n := 1; n < maxParagraph && width(rest) > screenWidth; n++ {
		cut := len(Prefix(rest, screenWidth))
		if space := strings.LastIndexByte(rest[:cut+1], ' '); space > len(margin) {
			cut = space
		}
		l.line(rest[:cut])
		rest = margin + strings.TrimLeft(rest[cut:], " ")
	}
	l.line(rest)
}

func (l *lines) table(t *Table, excess int) {
	shown := t.Rows
	// The line that says so takes the place of one more row.
	if t.MinRows > 0 && excess > 0 && len(shown) > t.MinRows+1 {
		shown = shown[:max(len(shown)-excess-1, t.MinRows)]
	}
	var alignment tw.Alignment
	rows := make([][]string, 1+len(shown))
	for column, side := range t.Align {
		if t.Obvious != "" && !slices.ContainsFunc(shown, func(r *Row) bool { return r.Cells[column] != t.Obvious }) {
			continue
		}
		alignment = append(alignment, map[rune]tw.Align{'l': tw.AlignLeft, 'r': tw.AlignRight}[side])
		rows[0] = append(rows[0], t.Head[column])
		for i, row := range shown {
			rows[1+i] = append(rows[1+i], Clip(row.Cells[column], cmp.Or(t.MaxCell, screenWidth)))
		}
	}
	l.grid(alignment, rows)
	if hidden := len(t.Rows) - len(shown); hidden > 0 {
		l.line(Indent + more(hidden))
	}
}

func (l *lines) grid(alignment tw.Alignment, rows [][]string) {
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
