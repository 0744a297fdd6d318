package check_test

import (
	"fmt"
	"log"
	"os"

	"github.com/gpuprof/gpuprof/report/check"
)

func ExampleRun() {
	exitCode, err := check.Run(os.Stdout, check.Options{
		Runs:   []string{"../testdata/v1/simulated"},
		Max:    []string{"step.p50=1s"},
		Format: "text",
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("exit code", exitCode)
	// Output:
	// gpuprof check: PASS
	//   PASS: step.p50 <= 1.00 s. It is 121 ms.
	// SIMULATED: a run here was not measured.
	// exit code 0
}
