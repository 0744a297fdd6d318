// Package document holds what is said to a reader as data: sections of paragraphs and tables.
// It draws them as plain text or Markdown, in which whatever a job supplied stays text.
package document

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Indent starts a table's cell that belongs to the one above it.
const Indent = "  "

// Document is sections in reading order. Empty ones are not drawn.
type Document []*Section

// Section is one part of a document. Plain text does not draw its title.
type Section struct {
	ID, Title string
	Blocks    []*Block
	// RunsOn says that the empty line after it gives way where a screen has too little room.
	RunsOn bool
}

// Block is a table, a finding, a chart, or else some text.
type Block struct {
	Table   *Table
	Finding *model.Finding
	// Chart is only in a document for HTML.
	Chart any

	Text          string
	Heading, Item bool
	// OneLine text is cut to the screen's width, not wrapped.
	OneLine bool
	// Alarm marks a reason to distrust the figures.
	Alarm bool
	// Unfinished marks what a live view says better: that the run has not ended.
	Unfinished bool
}

// Table has a cell in each row for each of Head.
type Table struct {
	// Align has 'l' or 'r' for each column.
	Align string
	Head  []string
	Rows  []*Row

	// The rest is for a screen, where room is short.
	// MaxCell, unless it is 0, is the width that cells are cut to.
	MaxCell int
	// MinRows, unless it is 0, lets the last rows give way to the rest of the document.
	MinRows int
	// A column is left out if all its cells say Obvious.
	Obvious string
}

// Row is a table's row. A page also draws the colour of its Class, and its Histogram.
type Row struct {
	Cells     []string
	Class     string
	Histogram *model.Histogram
}

// NewSection adds an empty section.
func (d *Document) NewSection(id, title string) *Section {
	*d = append(*d, &Section{ID: id, Title: title})
	return (*d)[len(*d)-1]
}

// Add adds a block, and returns it.
func (s *Section) Add(b Block) *Block {
	s.Blocks = append(s.Blocks, &b)
	return &b
}

// Headf adds the document's heading.
func (s *Section) Headf(format string, args ...any) *Block {
	return s.Add(Block{Text: fmt.Sprintf(format, args...), Heading: true})
}

// Sayf adds a paragraph.
func (s *Section) Sayf(format string, args ...any) *Block {
	return s.Add(Block{Text: fmt.Sprintf(format, args...)})
}

// Itemf adds an item of a list.
func (s *Section) Itemf(format string, args ...any) *Block {
	return s.Add(Block{Text: fmt.Sprintf(format, args...), Item: true})
}

// More ends a list that left n items out.
func (s *Section) More(n int) {
	if n > 0 {
		s.Itemf("%s", more(n))
	}
}

func more(n int) string { return "and " + units.Count(int64(n)) + " more, in --format json" }

// Table adds a table with no rows yet.
func (s *Section) Table(align string, head ...string) *Table {
	return s.Add(Block{Table: &Table{Align: align, Head: head}}).Table
}

// Add adds a row, and returns it.
func (t *Table) Add(cells ...string) *Row {
	t.Rows = append(t.Rows, &Row{Cells: cells})
	return t.Rows[len(t.Rows)-1]
}

// Write gives the document as "text" or "markdown", or gives data as "json".
func (d Document) Write(w io.Writer, format string, data any) (err error) {
	switch format {
	case "json":
		return WriteJSON(w, data)
	case "markdown":
		_, err = io.WriteString(w, d.markdown())
	default:
		_, err = io.WriteString(w, strings.Join(d.plain(), "\n")+"\n")
	}
	return err
}

// WriteJSON writes one indented object, in which an empty list is never null.
func WriteJSON(w io.Writer, data any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(withLists(reflect.ValueOf(data)).Interface())
}

// withLists gives a copy in which nil slices are empty, since others may be reading the original.
func withLists(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	switch kind := v.Kind(); {
	case kind == reflect.Slice:
		copied.Set(reflect.MakeSlice(v.Type(), v.Len(), v.Len()))
		for i := range v.Len() {
			copied.Index(i).Set(withLists(v.Index(i)))
		}
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" && field.Tag.Get("null") == "" {
				copied.FieldByIndex(field.Index).Set(withLists(value))
			}
		}
	case kind == reflect.Pointer && !v.IsNil():
		copied.Set(withLists(v.Elem()).Addr())
	case kind == reflect.Map && !v.IsNil():
		copied.Set(reflect.MakeMap(v.Type()))
		for key, value := range v.Seq2() {
			copied.SetMapIndex(key, withLists(value))
		}
	}
	return copied
}
