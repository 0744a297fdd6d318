// Package html lays a report out as a page that needs no other file.
package html

import (
	"embed"
	"html/template"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

//go:embed *.html *.css
var files embed.FS

// templates are parsed on first use, since the launcher of every job has this package too.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"duration": units.Duration,
		"inc":      func(n int) int { return n + 1 },
		"percent":  func(pct *float64) string { return units.Or(pct, units.Percent) },
		"ranks":    sections.RankList,
		"shade":    shade,
		"strips":   newStrips,
	}).ParseFS(files, "*.html", "*.css"))
})

// Page is what goes around a report.
type Page struct {
	Title string
	Body  template.HTML
	// Live adds Script.
	Live bool
}

// Write writes the whole page.
func (p *Page) Write(w io.Writer) error { return templates().ExecuteTemplate(w, "page", p) }

// WriteReport writes the whole page.
func WriteReport(w io.Writer, r *model.Report) error {
	body, err := render("report", newReport(r))
	if err != nil {
		return err
	}
	return (&Page{Title: sections.Title(r), Body: body}).Write(w)
}

func render(name string, data any) (template.HTML, error) {
	var out strings.Builder
	err := templates().ExecuteTemplate(&out, name, data)
	return template.HTML(out.String()), err
}

func shade(pct *float64) string {
	if pct == nil {
		return "none"
	}
	return "shade" + strconv.Itoa(min(max(int(*pct/10), 0), 9))
}
