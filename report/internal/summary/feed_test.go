package summary

import (
	"strings"

	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzFeed(f *testing.F) {
	var w FeedWriter
	summary := func(data []byte) []byte { return append(data, "summary"...) }
	w.Next(trace.Manifest{}, false, summary)
	w.Add(trace.Rows{Steps: []trace.Step{{DurationNS: 7}}})
	file, _ := w.Next(trace.Manifest{}, true, summary)
	tracertest.Fuzz(f, 3000, func(t *testing.T, data string) {
		_, _, entries, _ := new(FeedReader).Join(strings.NewReader(data))
		for i, e := range entries {
			if i > 0 && e.Number != entries[i-1].Number+1 || len(e.Rows.Steps) > 0 && e.Rows.Steps[0].DurationNS != 7 {
				t.Errorf("got %+v", entries)
			}
		}
	}, string(file))
}
