package html

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"sync"
)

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
		text, err := files.ReadFile(name)
		if err != nil {
			panic(err)
		}
		all += string(text) + "\n"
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
