package diff_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/gpuprof/gpuprof/report/diff"
)

func ExampleWrite() {
	var text strings.Builder
	run := "../testdata/v1/simulated"
	err := diff.Write(&text, diff.Options{Base: run, Run: run, Format: "text"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Split(text.String(), "\n")[2])
	// Output:
	// The median step went from 121 ms to 121 ms (+0.0%), which is within the noise.
}
