package table

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"unsafe"

	"github.com/parquet-go/parquet-go"
)

const batchRows = 1024

// Read fills the fields of T that Columns has, which is T or a struct that it embeds. It goes a column at a time, which
// is several times as fast as parquet-go's own reader. A field whose column the file lacks stays nil; if it cannot be
// nil, the file is refused.
func Read[Columns, T any](file *parquet.File, groups []parquet.RowGroup, visit func([]T)) error {
	readers, err := match(file, parquet.SchemaOf(new(Columns)), reflect.TypeFor[T]())
	if err != nil {
		return err
	}
	defer func() {
		for _, r := range readers {
			r.close()
		}
	}()
	for _, group := range groups {
		chunks := group.ColumnChunks()
		for _, r := range readers {
			r.close()
			r.pages = chunks[r.column].Pages()
		}
		for left := group.NumRows(); left > 0; left -= batchRows {
			batch := make([]T, min(left, batchRows))
			for _, r := range readers {
				first := unsafe.Add(unsafe.Pointer(&batch[0]), r.offset)
				if err := r.fill(r, cells{first, unsafe.Sizeof(batch[0]), len(batch)}); err != nil {
					return err
				}
			}
			visit(batch)
		}
	}
	return nil
}

func match(file *parquet.File, schema *parquet.Schema, row reflect.Type) (readers []*reader, _ error) {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(row) {
		name, _, _ := strings.Cut(field.Tag.Get("parquet"), ",")
		fields[name] = field
	}
	// A store has very many small files.
	buffered := min(max(file.NumRows()/8, 16), 256)
	for _, path := range schema.Columns() {
		wanted, _ := schema.Lookup(path...)
		found, has := file.Schema().Lookup(path...)
		field := fields[path[0]]
		switch {
		case !has && (field.Type.Kind() == reflect.Pointer || field.Type.Kind() == reflect.Slice):
			continue
		case !has:
			return nil, fmt.Errorf("not a file of this table: it has no %s column", path[0])
		case !alike(wanted, found):
			return nil, fmt.Errorf("not a file of this table: its %s column is %v", path[0], found.Node.Type())
		}
		r := &reader{column: found.ColumnIndex, fill: fillerFor(field.Type), buffer: make([]parquet.Value, buffered)}
		for i := range field.Index {
			r.offset += row.FieldByIndex(field.Index[:i+1]).Offset
		}
		readers = append(readers, r)
	}
	return readers, nil
}

func alike(a, b parquet.LeafColumn) bool {
	unit := func(c parquet.LeafColumn) string {
		_, unit, _ := strings.Cut(c.Node.Type().String(), "unit=")
		return unit
	}
	return a.Node.Type().Kind() == b.Node.Type().Kind() && a.MaxRepetitionLevel == b.MaxRepetitionLevel && unit(a) == unit(b)
}

// reader goes through the values of one column.
type reader struct {
	column int
	offset uintptr
	fill   filler

	pages  parquet.Pages
	page   parquet.Page
	source parquet.ValueReader
	// values have been read and not taken. They, and nulls, are what is left of the page before source.
	values []parquet.Value
	nulls  int64
	buffer []parquet.Value
}

func (r *reader) close() {
	r.release()
	if r.pages != nil {
		_ = r.pages.Close()
	}
}

func (r *reader) release() {
	if r.page != nil {
		parquet.Release(r.page)
	}
	r.page, r.source, r.values, r.nulls = nil, nil, nil, 0
}

// load makes sure of some values or nulls, or gives io.EOF. A page of nothing but nulls is not decoded.
func (r *reader) load() (err error) {
	for len(r.values) == 0 && r.nulls == 0 {
		if r.source != nil {
			n, err := r.source.ReadValues(r.buffer)
			r.values = r.buffer[:n]
			if n > 0 {
				return nil
			} else if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		r.release()
		if r.page, err = r.pages.ReadPage(); err != nil {
			return err
		}
		if r.page.NumNulls() == r.page.NumValues() && r.page.NumRows() == r.page.NumValues() {
			r.nulls = r.page.NumNulls()
		} else {
			r.source = r.page.Values()
		}
	}
	return nil
}
