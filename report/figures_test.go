package report_test

import (
	"reflect"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
)

// A field whose key the model lacked would be zero for ever.
func TestEveryTypedFigureIsAKeyOfTheReport(t *testing.T) {
	t.Parallel()
	keys := func(root reflect.Type) map[string]bool {
		found := map[string]bool{}
		var add func(string, reflect.Type)
		add = func(path string, kind reflect.Type) {
			switch kind.Kind() {
			case reflect.Pointer, reflect.Slice, reflect.Map:
				add(path, kind.Elem())
			case reflect.Struct:
				for _, field := range reflect.VisibleFields(kind) {
					if field.IsExported() && !field.Anonymous {
						key := path + "." + field.Tag.Get("json")
						found[key] = true
						add(key, field.Type)
					}
				}
			}
		}
		add("", root)
		return found
	}
	inModel := keys(reflect.TypeFor[model.Report]())
	for key := range keys(reflect.TypeFor[report.Figures]()) {
		if !inModel[key] {
			t.Errorf("the report has no %s", key)
		}
	}
}
