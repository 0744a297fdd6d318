package store_test

import (
	"fmt"
	"os"

	"github.com/gpuprof/gpuprof/report/store"
)

func ExampleWrite() {
	err := store.Write(os.Stdout, store.Options{Store: ".", Job: "12345", Format: "short"})
	fmt.Println(err)
	// Output:
	// the store in . has no job "12345" that you may read; check the id, and that the job has started
}
