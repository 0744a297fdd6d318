package gpus

import (
	"reflect"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestEveryMeasuredColumnReachesTheReport(t *testing.T) {
	t.Parallel()
	describe := func(row trace.GPU) model.GPU {
		var s Summary
		var r model.Report
		row.Time, row.IntervalNS = time.Unix(1e9, 0), 1e9
		s.Add(trace.Rows{GPU: []trace.GPU{row}})
		s.Describe(&r, nil)
		return r.GPUs[0]
	}
	for column := range reflect.TypeFor[trace.GPU]().Fields() {
		if column.Tag.Get("from") == "" {
			continue
		}
		var row trace.GPU
		reflect.ValueOf(&row).Elem().FieldByIndex(column.Index).Set(reflect.New(column.Type.Elem()))
		if reflect.DeepEqual(describe(row), describe(trace.GPU{})) {
			t.Errorf("trace.GPU.%s needs a report tag, and a field of its name in the report's GPU", column.Name)
		}
	}
}
