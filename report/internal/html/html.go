// Package html lays out the report as a page that needs no other file, and the pages of `gpuprof serve`.
//
// Go draws everything, so that a page can be read with scripts off. The scripts add zooming, tips and updates.
package html

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"io"
	"net/url"
	"reflect"
	"strings"
	"sync"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/chart"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/explore"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
)

// maxSavedBytes is small enough to attach to a mail or an issue.
const maxSavedBytes = 4_900_000

// templates are parsed on first use, since the launcher of every job has this package too.
var templates = sync.OnceValue(func() *template.Template {
	all := template.New("")
	// draw lays a chart out by the template that is named after its type.
	draw := func(chart any) (template.HTML, error) {
		return render(all, reflect.Indirect(reflect.ValueOf(chart)).Type().Name(), chart)
	}
	return template.Must(all.Funcs(template.FuncMap{
		"depth":  depth,
		"draw":   draw,
		"isText": func(t *document.Table, column int) bool { return column < len(t.Align) && t.Align[column] == 'l' },
		"inc":    func(n int) int { return n + 1 },
		"policy": policy,
		"script": savedScript,
		"strips": chart.StripsOf,
		"style":  style,
	}).ParseFS(files, "*.html"))
})

// depth is how far a row's name is indented beyond the table's first, such as a part beneath its whole.
func depth(t *document.Table, name string) int {
	indent := func(text string) int { return (len(text) - len(strings.TrimLeft(text, " "))) / len(document.Indent) }
	return min(max(indent(name)-indent(t.Rows[0].Cells[0]), 0), 2)
}

// Page is what goes around a report.
type Page struct {
	Title string
	Body  template.HTML
	// Links is nil in a saved page.
	Links *Links
	// Steps is what explore.Pack gave, in a saved page.
	Steps template.HTML
}

// Write writes the whole page.
func (p *Page) Write(w io.Writer) error { return templates().ExecuteTemplate(w, "page", p) }

// WriteReport writes a saved page.
func WriteReport(w io.Writer, r *model.Report) error {
	page, err := newPage(sections.Title(r), nil, "report", reportBody(r))
	if err != nil {
		return err
	}
	if r.Scan != nil && len(r.Steps.History) > 0 {
		var rest strings.Builder
		if err := page.Write(&rest); err != nil {
			return err
		}
		page.Steps = template.HTML(explore.Pack(r, maxSavedBytes-rest.Len())) // Base64 has no markup.
	}
	return page.Write(w)
}

func newPage(title string, links *Links, name string, data any) (*Page, error) {
	body, err := render(templates(), name, data)
	return &Page{Title: title, Body: body, Links: links}, err
}

func render(all *template.Template, name string, data any) (template.HTML, error) {
	var out strings.Builder
	err := all.ExecuteTemplate(&out, name, data)
	return template.HTML(out.String()), err
}

// Links makes the addresses in a served page. Each has the token, unless the reader is the owner and needs none.
type Links struct {
	Token string
	// Of chooses the page's run or job, where the server has several.
	Of url.Values
}

// Root is the server's first page, with keys and values by turns.
func (l *Links) Root(pairs ...string) string { return (&Links{Token: l.Token}).To("./", pairs...) }

// Asset is the address of a file that every page has.
func (l *Links) Asset(name string) string { return (&Links{Token: l.Token}).To(name) }

// To is a route for the page's own run, with more keys and values by turns. Empty values are left out.
func (l *Links) To(route string, pairs ...string) string {
	query := url.Values{}
	for key := range l.Of {
		pairs = append(pairs, key, l.Of.Get(key))
	}
	for pairs = append(pairs, "token", l.Token); len(pairs) > 1; pairs = pairs[2:] {
		if pairs[1] != "" {
			query.Set(pairs[0], pairs[1])
		}
	}
	return (&url.URL{Path: route, RawQuery: query.Encode()}).String()
}

// libraries has uPlot, which draws the chart that zooms, and Idiomorph, which updates a page in place.
// Both are as their npm packages have them.
//
//go:embed *.html *.css scripts libraries
var files embed.FS

// The scripts are joined into one module, since a saved page can import nothing.
var (
	savedScripts = []string{
		"libraries/uplot-1.6.32.min.js", "scripts/dom.js", "scripts/tips.js",
		"scripts/source.js", "scripts/chart.js", "scripts/step.js", "scripts/explorer.js",
	}
	servedScripts = []string{"libraries/idiomorph-0.8.0.min.js", "scripts/live.js"}
)

func joined(names ...string) (all string) {
	for _, name := range names {
		all += string(lo.Must(files.ReadFile(name))) + "\n"
	}
	return all
}

var savedScript = sync.OnceValue(func() template.JS {
	// uPlot's licence asks to be in every copy.
	return template.JS("/*\n" + joined("libraries/uplot.LICENSE") + "*/\n" + joined(savedScripts...))
})

// Script is for a served page, which also keeps itself up to date.
var Script = sync.OnceValue(func() string { return string(savedScript()) + joined(servedScripts...) })

var style = sync.OnceValue(func() template.CSS {
	return template.CSS(joined("libraries/uplot-1.6.32.min.css", "style.css", "charts.css", "narrow.css"))
})

// policy lets a page run only its own script, and a saved one make no request.
func policy(links *Links) string {
	const always = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
	if links != nil {
		return always + "script-src 'self'; connect-src 'self'; form-action 'self'"
	}
	sum := sha256.Sum256([]byte(savedScript()))
	return always + "script-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'; form-action 'none'"
}
