package devicetime

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzAnyTraceIsReadAndAccountedFor(f *testing.F) {
	job := tracertest.GPUJob{
		Steps: 2, Kernels: 2, Kernel: time.Millisecond, PageableCopy: time.Millisecond, Synchronizes: true,
		AllReduces: 1, AllReduce: time.Millisecond, Floats: 10, WorldSize: 2,
	}
	var seeds []string
	for _, job.Of2021 = range []bool{false, true} {
		var text strings.Builder
		if err := job.WriteTrace(&text); err != nil {
			f.Fatal(err)
		}
		seeds = append(seeds, text.String())
	}
	tracertest.Fuzz(f, 1000, func(t *testing.T, input string) {
		read, err := kineto.Read(strings.NewReader(input))
		if err != nil {
			return
		}
		a := Analyse(read)
		a.HostRows(Place{})
		var accounted, first, last int64
		for batch := range a.Batches() {
			rows := a.CaptureRows(Place{}, batch)
			for _, kernel := range rows.Kernels {
				accounted += kernel.ExposedNS
			}
			for _, idle := range rows.Idle {
				accounted += idle.DurationNS
			}
		}
		for activity := range read.Activities.All {
			first, last = read.Activities.At(0).Start, max(last, activity.End)
		}
		if accounted != last-first {
			t.Errorf("%d ns of a span of %d are accounted for", accounted, last-first)
		}
	}, seeds...)
}
