// Manual writes the manual's tables of columns and JSON keys from the structs and their comments.
// `make docs` runs it in the repository's root.
//
// A page asks for a table with a line such as
//
//	<!-- parquet tracer/trace.Step -->
//
// which names a struct tag and a type. A struct that has such a line is linked to wherever it is used. The keys
// of any other are listed beneath the key that holds it.
//
// A comment describes its field, and those after it that it names. One that begins with "These" describes all
// the fields up to the next blank line or comment. The comment on a key may also describe the first keys within
// it, by quoting them. A field that no comment describes is an error.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var pageNames = []string{"format.md", "json.md"}

// region is a marker, and the table that follows it if there is one yet.
var region = regexp.MustCompile(`(?m)^(<!-- (json|parquet) (\S+) -->\n)(?:\n(?:.* \| .*\n)+)?`)

// section is the heading under which a struct's table is.
type section struct {
	page, title string
}

func (s section) link(from string) string {
	anchor := "#" + strings.ReplaceAll(strings.ToLower(s.title), " ", "-")
	if s.page != from {
		anchor = s.page + anchor
	}
	return "[" + s.title + "](" + anchor + ")"
}

func main() {
	log.SetFlags(0)
	pages, err := generate(".")
	if err != nil {
		log.Fatal(err)
	}
	for name, text := range pages {
		if err := os.WriteFile(filepath.Join("docs", name), []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate gives each page as it should be.
func generate(root string) (map[string]string, error) {
	pages := map[string]string{}
	sections := map[string]section{}
	for _, name := range pageNames {
		text, err := os.ReadFile(filepath.Join(root, "docs", name))
		if err != nil {
			return nil, err
		}
		pages[name] = string(text)
		addSections(sections, name, pages[name])
	}
	code := &source{root: root, declared: map[string]map[string]goType{}}
	for _, name := range pageNames {
		pages[name] = region.ReplaceAllStringFunc(pages[name], func(old string) string {
			match := region.FindStringSubmatch(old)
			t := table{source: code, sections: sections, page: name, tag: match[2]}
			dir, typeName, _ := strings.Cut(match[3], ".")
			of := code.find(dir, typeName)
			if of.expr == nil {
				code.complain("docs/%s asks for %s, and there is no such type", name, match[3])
				return old
			}
			t.addFields(of, "", nil)
			return match[1] + "\n" + t.String()
		})
	}
	return pages, errors.Join(code.problems...)
}

func addSections(sections map[string]section, page, text string) {
	title := ""
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "#") {
			title = strings.Trim(line, "# \n")
		} else if match := region.FindStringSubmatch(line); match != nil {
			sections[match[3]] = section{page, title}
		}
	}
}
