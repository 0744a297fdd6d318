package text

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
)

// Document is paragraphs and tables, written at once for a terminal and as Markdown.
// Whatever it is given stays text in both.
type Document struct {
	plain    lines
	markdown strings.Builder
}

// Headf starts the document.
func (d *Document) Headf(format string, args ...any) {
	d.plain.sayf(format, args...)
	fmt.Fprintf(&d.markdown, "### %s\n\n", escaped(fmt.Sprintf(format, args...)))
}

// Sayf adds a paragraph.
func (d *Document) Sayf(format string, args ...any) {
	d.plain.sayf(format, args...)
	fmt.Fprintf(&d.markdown, "%s\n\n", escaped(fmt.Sprintf(format, args...)))
}

// Itemf adds an item of a list.
func (d *Document) Itemf(format string, args ...any) {
	d.plain.sayf(indent+format, args...)
	fmt.Fprintf(&d.markdown, "- %s\n\n", escaped(fmt.Sprintf(format, args...)))
}

// Break leaves a line free.
func (d *Document) Break() { d.plain = append(d.plain, "") }

// Table adds rows, the first being the header, with columns aligned as align spells in 'l' and 'r'.
func (d *Document) Table(align string, rows [][]string) {
	maxCell := max(screenWidth-len(align)*12, 30)
	var plain [][]string
	for i, row := range rows {
		var cells []string
		for _, cell := range row {
			cells = append(cells, clip(cell, maxCell))
			d.markdown.WriteString("| " + escaped(cell) + " ")
		}
		plain = append(plain, cells)
		if d.markdown.WriteString("|\n"); i == 0 {
			d.markdown.WriteString(strings.NewReplacer("l", "| --- ", "r", "| ---: ").Replace(align) + "|\n")
		}
	}
	d.markdown.WriteString("\n")
	d.plain.table(align, plain)
}

// Write gives it as "text" or "markdown", or gives data as "json".
func (d *Document) Write(w io.Writer, format string, data any) (err error) {
	switch format {
	case "json":
		return WriteJSON(w, data)
	case "markdown":
		_, err = io.WriteString(w, d.markdown.String())
	default:
		_, err = io.WriteString(w, strings.Join(d.plain, "\n")+"\n")
	}
	return err
}

// markup also has what GitHub would make a link, a mention, an emoji or mathematics of.
var markup = regexp.MustCompile("[][\\\\`*|~$!#@]|\\b_|_\\b|:[^ ]|www\\.|^[-+=]|^[0-9]+[.)] ")

func escaped(s string) string {
	s = markup.ReplaceAllStringFunc(strings.TrimSpace(printable(s)), func(found string) (safe string) {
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

// Markdown gives the whole report, with what follows the steps as it is in a terminal.
func Markdown(r *figures.Report) string {
	var d Document
	d.Headf("gpuprof: %s", clip(Title(r), screenWidth))
	for _, line := range Account(r) {
		d.Sayf("%s", line)
	}
	for _, f := range r.Findings {
		fmt.Fprintf(&d.markdown, "- **%s** %s %s\n\n", escaped(f.Summary), escaped(f.Evidence), escaped(f.Advice))
	}
	title, rows, notes := StepsParts(r)
	if d.Sayf("%s", title); rows != nil {
		d.Table("lrrrrr", rows)
	}
	for _, note := range notes {
		d.Sayf("%s", note)
	}
	// No line of the job's can end a code block, but not every reader of Markdown knows that.
	rest := strings.Join(join(rangesSection(r), callsSection(r, screenHeight), gpusSection(r), hostsSection(r), gapsSection(r), costSection(r)), "\n")
	return d.markdown.String() + "```text\n" + strings.NewReplacer("```", "'''", "<", "‹").Replace(rest) + "\n```\n"
}

// paragraphs undoes the wrapping of lines.
func (l lines) paragraphs() (all []string) {
	margin := func(s string) int { return len(s) - len(strings.TrimLeft(s, " ")) }
	for i, line := range l {
		word, _, _ := strings.Cut(strings.TrimSpace(line), " ")
		if last := len(all) - 1; i > 0 && margin(line) > margin(all[last]) && width(l[i-1])+1+width(word) > screenWidth {
			all[last] += " " + strings.TrimSpace(line)
		} else {
			all = append(all, line)
		}
	}
	return all
}

// Account says how the job ended, and how far the figures can be trusted.
func Account(r *figures.Report) []string { return jobSection(r)[1:].paragraphs() }

// Caveats says what was not measured, and what profiling cost.
func Caveats(r *figures.Report) (gaps, cost []string) {
	return gapsSection(r).paragraphs(), costSection(r).paragraphs()
}

// CardNotes says what busy and work mean, and how the cards fared.
func CardNotes(r *figures.Report) []string {
	var l lines
	if len(r.GPUs) > 0 {
		l.gpuNotes(r)
	}
	return l.paragraphs()
}

// HostNotes describes the job's processes, their nodes and their ports.
func HostNotes(r *figures.Report) []string { return hostsSection(r).paragraphs() }
