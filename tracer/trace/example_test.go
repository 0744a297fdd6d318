package trace_test

import (
	"fmt"
	"log"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func ExampleOpen() {
	run, err := trace.Open("../../report/testdata/v1/simulated")
	if err != nil {
		log.Fatal(err)
	}
	var slowest time.Duration
	damage := run.Scan(func(rows trace.Rows) {
		for _, step := range rows.Steps {
			slowest = max(slowest, time.Duration(step.DurationNS))
		}
	})
	fmt.Println("slowest step:", slowest.Round(time.Millisecond), "damaged files:", len(damage))
	// Output:
	// slowest step: 1.6s damaged files: 0
}
