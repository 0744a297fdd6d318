package timeline_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"

	"github.com/gpuprof/gpuprof/report/timeline"
)

func ExampleWrite() {
	var file bytes.Buffer
	err := timeline.Write(&file, timeline.Options{Dirs: []string{"../testdata/v1/simulated"}, Steps: "10:12"})
	if err != nil {
		log.Fatal(err)
	}
	var perfetto struct{ TraceEvents []struct{ Name string } }
	if err := json.Unmarshal(file.Bytes(), &perfetto); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(perfetto.TraceEvents), "events")
	// Output:
	// 124 events
}
