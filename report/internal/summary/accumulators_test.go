package summary

import (
	"encoding"
	"reflect"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestEveryTableHasAnAccumulator(t *testing.T) {
	t.Parallel()
	kinds := map[string]string{"Steps": trace.Train, "Spans": trace.RangeSpan}
	for table := range reflect.TypeFor[trace.Rows]().Fields() {
		var rows trace.Rows
		one := reflect.MakeSlice(table.Type, 1, 1)
		if kind := kinds[table.Name]; kind != "" {
			one.Index(0).FieldByName("Kind").SetString(kind)
		}
		reflect.ValueOf(&rows).Elem().FieldByIndex(table.Index).Set(one)
		summary := New()
		if summary.Add(rows); reflect.DeepEqual(summary.snapshotted(), New().snapshotted()) {
			t.Errorf("nothing in accumulators takes Rows.%s", table.Name)
		}
	}
}

func TestASnapshotLeavesNoFieldOut(t *testing.T) {
	t.Parallel()
	seen := map[reflect.Type]bool{}
	var check func(reflect.Type)
	check = func(kind reflect.Type) {
		if seen[kind] || reflect.PointerTo(kind).Implements(reflect.TypeFor[encoding.BinaryMarshaler]()) {
			return
		}
		seen[kind] = true
		switch kind.Kind() {
		case reflect.Map:
			check(kind.Key())
			check(kind.Elem())
		case reflect.Pointer, reflect.Slice, reflect.Array:
			check(kind.Elem())
		case reflect.Struct:
			for field := range kind.Fields() {
				if !field.IsExported() && !field.Anonymous && field.Name != "_" && field.Tag.Get("cbor") != "-" {
					t.Errorf("export %v.%s, or tag it `cbor:\"-\"` if merging rebuilds it", kind, field.Name)
				}
				check(field.Type)
			}
		}
	}
	for _, value := range New().snapshotted() {
		check(reflect.TypeOf(value))
	}
}
