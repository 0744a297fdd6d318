package report_test

import (
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report"
)

func ExampleSummary_Figures() {
	summary, err := report.Load("testdata/v1/simulated")
	if err != nil {
		log.Fatal(err)
	}
	figures, err := summary.Figures()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(figures.Steps.Count, "steps, p50", figures.Steps.Duration.P50.Round(time.Millisecond))
	for _, gpu := range figures.GPUs {
		if gpu.SMActivePct != nil {
			fmt.Printf("%.8s works %.0f%%\n", gpu.UUID, *gpu.SMActivePct)
		}
	}
	for _, finding := range figures.Findings {
		fmt.Println(finding.ID)
	}
	// Output:
	// 40 steps, p50 121ms
	// GPU-sim0 works 72%
	// GPU-sim1 works 72%
	// GPU-sim2 works 72%
	// GPU-sim3 works 72%
}

func ExampleLoad() {
	summary, err := report.Load("testdata/v1/simulated")
	if err != nil {
		log.Fatal(err)
	}
	var text strings.Builder
	if err := summary.WriteText(&text); err != nil {
		log.Fatal(err)
	}
	title, _, _ := strings.Cut(text.String(), "\n")
	fmt.Println(title)
	// Output:
	// gpuprof: demo --scenario healthy --seed 1
}
