package tracertest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Fault is a way in which a stand-in card withholds its figures.
type Fault string

// The faults that a Card can have.
const (
	NoGPM       Fault = "no-gpm"       // a card from before Hopper
	NaN         Fault = "nan"          // SM activity is NaN
	MetricError Fault = "metric-error" // tensor activity has an error of its own, and a value of zero
	GPMError    Fault = "gpm-error"    // the call that computes GPM metrics fails
	Hang        Fault = "hang"         // reading how busy it is never returns
	Crash       Fault = "crash"        // reading how busy it is aborts the process
	Lost        Fault = "lost"         // it has fallen off the bus
	Forbidden   Fault = "forbidden"    // a device cgroup hides it
	MIG         Fault = "mig"          // it is split into instances
)

// Card is a stand-in GPU. A zero UUID, name, power or memory size gets a
// plausible value.
type Card struct {
	UUID, Name string

	BusyPct, SMActivePct, SMOccupancyPct, TensorActivePct, DRAMActivePct float64
	PowerW, PowerLimitW                                                  float64
	MemoryUsedBytes, MemoryTotalBytes                                    int64

	// PIDFile lists the pids that hold the card, between spaces or newlines.
	// It is read at each query, and need not exist.
	PIDFile string

	// Fault begins once the card has given HealthySamples samples.
	Fault          Fault
	HealthySamples int
}

// NVML builds a libnvidia-ml.so.1 that has these cards, as driver 595.00. A
// process finds it with env in its environment and dir on LD_LIBRARY_PATH.
func NVML(t testing.TB, cards ...Card) (env []string, dir string) {
	t.Helper()
	return NVMLWithout(t, "", cards...)
}

// NVMLWithout is NVML for an old driver, which lacks the symbols that match a
// pattern such as "nvmlGpm*".
func NVMLWithout(t testing.TB, symbols string, cards ...Card) (env []string, dir string) {
	t.Helper()
	var flags []string
	if symbols != "" {
		flags = append(flags, "-Wl,--version-script="+nvmlFile(t, "{ local: "+symbols+"; };"))
	}
	var lines strings.Builder
	for i, c := range cards {
		fmt.Fprintf(&lines, "%s\t%s\t%s\t%s %d %g %g %g %g %g %g %g %d %d\n",
			cmp.Or(c.UUID, fmt.Sprintf("GPU-%08d-0000-0000-0000-000000000000", i)),
			cmp.Or(c.Name, "Stand-in H100"), cmp.Or(c.PIDFile, os.DevNull),
			cmp.Or(c.Fault, "none"), c.HealthySamples,
			c.BusyPct, c.SMActivePct, c.SMOccupancyPct, c.TensorActivePct, c.DRAMActivePct,
			cmp.Or(c.PowerW, 350), cmp.Or(c.PowerLimitW, 700),
			c.MemoryUsedBytes, cmp.Or(c.MemoryTotalBytes, 80<<30))
	}
	env = []string{"STANDIN_NVML_CARDS=" + nvmlFile(t, lines.String())}
	return env, Library(t, "libnvidia-ml.so.1", "nvml.c", flags...)
}

func nvmlFile(t testing.TB, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "nvml")
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
