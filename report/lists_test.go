package report_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	for name, summary := range map[string]*report.Summary{
		"nothing": report.New(), "no rows": summarise(), "healthy ranks": summarise(lockStep(50, healthy)),
		"training": training(1, 1), "eight GPUs": eightGPUs(), "troubled": troubled(), "attempts": load(t, requeued(t)),
	} {
		wantLists(t, name, reflect.ValueOf(figuresOf(t, summary)))
	}
}

func TestXidsThatNobodyCouldWatchForAreNotAnEmptyList(t *testing.T) {
	unwatched, watched := sample("node1", "GPU-a", s, 50), sample("node1", "GPU-b", s, 50)
	watched.Xids = new("")
	cards := figuresOf(t, summarise(trace.Rows{GPU: []trace.GPU{unwatched, watched}})).GPUs
	want(t, "the first is null", cards[0].Xids == nil, true)
	want(t, "the second is empty", cards[1].Xids != nil && len(cards[1].Xids) == 0, true)
}
