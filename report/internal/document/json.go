package document

import (
	"encoding/json"
	"io"
	"reflect"
)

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
