package report_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

// wantLists follows a report that was read back from JSON, where only null leaves a slice nil.
func wantLists(t *testing.T, path string, v reflect.Value) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice, reflect.Map:
		if v.IsNil() && v.Kind() == reflect.Slice {
			t.Errorf("%s is null", path)
		}
		for key, item := range v.Seq2() {
			wantLists(t, fmt.Sprintf("%s[%v]", path, key), item)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" && field.Name != "Xids" {
				wantLists(t, path+"."+field.Name, value)
			}
		}
	}
}

func TestNoListIsNull(t *testing.T) {
	t.Parallel()
	for name, summary := range map[string]*report.Summary{
		"nothing": report.New(), "no rows": Summarise(), "healthy ranks": Summarise(LockStep(50, Unchanged)),
		"training": training(1, 1), "eight GPUs": eightGPUs(), "troubled": troubled(), "attempts": Load(t, requeued(t)),
	} {
		wantLists(t, name, reflect.ValueOf(FiguresOf(t, summary)))
	}
}
