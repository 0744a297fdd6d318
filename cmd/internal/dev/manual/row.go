package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// row is the fields that one comment describes or, if includes is set, a link to an embedded struct's table.
type row struct {
	comment          string
	entries          []entry
	includes, prefix string
}

type entry struct {
	// field is its name in Go, and shown its name in the manual.
	field, shown string
	prefix, key  string
	typeName     string
}

var (
	subject = regexp.MustCompile(`^(\w+(?:(?:,| and) \w+)*) (?:is|are|lists|counts) `)
	quoted  = regexp.MustCompile(`"([^"]*)"`)
	page    = regexp.MustCompile(`docs/(\w+\.md)`)
)

func word(text string) *regexp.Regexp { return regexp.MustCompile(`\b` + text + `\b`) }

func (r *row) isEmpty() bool { return len(r.entries) == 0 && r.includes == "" }

// mentions looks for a field by its name in Go, or by its key in quotes. r may be nil.
func (r *row) mentions(field, key string) bool {
	return r != nil && (word(field).MatchString(r.comment) || strings.Contains(r.comment, `"`+key+`"`))
}

// meaning puts the comment in the manual's terms: keys for Go's names, null for nil, and links for pages.
func (r *row) meaning() string {
	text := r.comment
	// The first cell is already the subject of "Rank is its rank".
	if match := subject.FindStringSubmatch(text); match != nil && r.isAbout(match[1]) {
		text = text[len(match[0]):]
		text = strings.ToUpper(text[:1]) + text[1:]
	} else {
		for _, e := range r.entries {
			// A later GPUs or UUID is the English word.
			if at := word(e.field).FindStringIndex(text); at != nil {
				text = text[:at[0]] + `"` + e.key + `"` + text[at[1]:]
			}
		}
	}
	text = word("nil").ReplaceAllString(text, "null")
	text = word("Nil").ReplaceAllString(text, "Null")
	text = quoted.ReplaceAllString(text, "`$1`")
	return page.ReplaceAllString(text, "[$1]($1)")
}

// isAbout reports whether the subject of a sentence is all the row's fields, but for those within another.
func (r *row) isAbout(subject string) bool {
	return subject == "These" || !slices.ContainsFunc(r.entries, func(e entry) bool {
		return e.prefix == r.entries[0].prefix && !word(e.field).MatchString(subject)
	})
}

// asColumns gives the names, their types and the meaning.
func (r *row) asColumns() string {
	if r.includes != "" {
		return "`…` | | See " + r.includes + "."
	}
	names := lo.Map(r.entries, func(e entry, _ int) string { return e.shown })
	typeNames := lo.Map(r.entries, func(e entry, _ int) string { return e.typeName })
	if len(lo.Uniq(typeNames)) == 1 {
		typeNames = typeNames[:1]
	}
	return strings.Join(names, ", ") + " | " + strings.Join(typeNames, ", ") + " | " + r.meaning()
}

// asKeys puts each type beside its key, since a row may have many. A plain value's meaning gives its type, so it goes unmarked.
func (r *row) asKeys() string {
	if r.includes != "" {
		return "`" + r.prefix + "…` | See " + r.includes + "."
	}
	names := lo.Map(r.entries, func(e entry, _ int) string {
		isPlain := slices.Contains([]string{"number", "string", "boolean"}, e.typeName)
		return e.shown + lo.Ternary(isPlain, "", " ("+e.typeName+")")
	})
	return strings.Join(names, ", ") + " | " + r.meaning()
}
