package fleet_test

import (
	"log"
	"os"

	"github.com/gpuprof/gpuprof/report/fleet"
)

func ExampleWrite() {
	err := fleet.Write(os.Stdout, fleet.Options{Dirs: []string{"../testdata/v1/simulated"}, By: "job", Format: "text"})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// gpuprof: GPU use by job, the most wasteful first
	// SIMULATED runs: no figure below was measured.
	// job                       user  GPU-hours  busy  work  wasted  first finding
	// ../testdata/v1/simulated  -        0.0089   60%   44%  0.0049
	// Busy and work (SM active) cover whole runs, start-up included. Wasted is GPU-hours with no work;
	//   with >, work was not measured on every card, and there only idle time counts.
}
