package document

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/samber/lo"
)

func (d Document) markdown() string {
	var out strings.Builder
	for _, s := range d {
		if s.Title != "" && len(s.Blocks) > 0 {
			fmt.Fprintf(&out, "#### %s\n\n", s.Title)
		}
		for _, b := range s.Blocks {
			out.WriteString(b.markdown() + "\n\n")
		}
	}
	return out.String()
}

func (b *Block) markdown() string {
	switch f := b.Finding; {
	case f != nil:
		return fmt.Sprintf("- **%s** %s %s", escaped(f.Summary), escaped(f.Evidence), escaped(f.Advice))
	case b.Table != nil:
		rule := strings.NewReplacer("l", "| --- ", "r", "| ---: ").Replace(b.Table.Align) + "|"
		table := markdownRow(b.Table.Head) + "\n" + rule
		for _, row := range b.Table.Rows {
			table += "\n" + markdownRow(row.Cells)
		}
		return table
	case b.Heading:
		return "### " + escaped(b.Text)
	case b.Item:
		return "- " + escaped(b.Text)
	}
	return escaped(b.Text)
}

func markdownRow(cells []string) string {
	return "| " + strings.Join(lo.Map(cells, func(cell string, _ int) string { return escaped(cell) }), " | ") + " |"
}

// markup also has what GitHub would make a link, a mention, an emoji or mathematics of.
var markup = regexp.MustCompile("[][\\\\`*|~$!#@]|\\b_|_\\b|:[^ ]|www\\.|^[-+=]|^[0-9]+[.)] ")

func escaped(s string) string {
	s = markup.ReplaceAllStringFunc(strings.TrimSpace(Printable(s)), func(found string) (safe string) {
		for _, r := range found {
			if strings.ContainsRune("[]\\`*|~$!#@_:.)-+=/", r) {
				safe += `\`
			}
			safe += string(r)
		}
		return safe
	})
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(s)
}
