package tracertest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// Fault is a way in which a stand-in card withholds its figures.
type Fault string

// The faults that a Card can have.
const (
	NoGPM       Fault = "no-gpm"       // a card from before Hopper
	Unified     Fault = "unified"      // a GB10, with no memory, power limit or links of its own
	NaN         Fault = "nan"          // SM activity is NaN
	MetricError Fault = "metric-error" // tensor activity has an error of its own, and a value of zero
	GPMError    Fault = "gpm-error"    // the call that computes GPM metrics fails
	Hang        Fault = "hang"         // reading how busy it is never returns
	Crash       Fault = "crash"        // reading how busy it is aborts the process
	Stuck       Fault = "stuck"        // even asking for its handle never returns
	Lost        Fault = "lost"         // it has fallen off the bus
	Forbidden   Fault = "forbidden"    // a device cgroup hides it
)

// Card is a stand-in GPU or MIG instance. A zero UUID, name, address, compute
// capability, power, memory size, temperature or clock gets a plausible value.
type Card struct {
	UUID, Name, PCIAddress, ComputeCapability string

	BusyPct, MemoryBusyPct                                      float64
	SMActivePct, SMOccupancyPct, TensorActivePct, DRAMActivePct float64
	// The energy counter follows PowerW.
	PowerW, PowerLimitW               float64
	MemoryUsedBytes, MemoryTotalBytes int64

	TemperatureC, MemoryTemperatureC, SMClockMHz float64
	// ClockReasons is NVML's mask. The counts are since the driver loaded.
	ClockReasons, ECCCorrected, ECCUncorrected, RemappedRows, PCIeReplays int64
	RemapPending                                                          bool
	// Xids that are added by SetCards arrive as events.
	Xids []int

	PCIeTXMiBPerS, PCIeRXMiBPerS, NVLinkTXMiBPerS, NVLinkRXMiBPerS float64
	// NVLinks has each link's peer: "switch" or a PCI address.
	NVLinks []string
	// FabricState is NVML's: 0 for no fabric, 3 for completed. The domain has 32 hex digits.
	FabricState, FabricClique int
	FabricDomain              string

	// Instances splits the card by MIG. Asked for what it does not have, an
	// instance gives its parent's figure, which is the worst that it could do.
	Instances                    []Card
	GPUInstance, ComputeInstance int

	// PIDFile lists the pids that hold the card, between spaces or newlines.
	// It is read at each query, and need not exist.
	PIDFile string
	Fault   Fault
}

const cardsVariable = "STANDIN_NVML_CARDS="

// NVML builds a libnvidia-ml.so.1 that has these cards, as driver 595.00. A
// process finds it with env in its environment and dir on LD_LIBRARY_PATH.
func NVML(t testing.TB, cards ...Card) (env []string, dir string) {
	t.Helper()
	return NVMLWithout(t, "", cards...)
}

// NVMLWithout is NVML for an old driver, which lacks the symbols that match
// patterns such as "nvmlGpm*; nvmlEvent*".
func NVMLWithout(t testing.TB, symbols string, cards ...Card) (env []string, dir string) {
	t.Helper()
	var flags []string
	if symbols != "" {
		flags = append(flags, "-Wl,--version-script="+nvmlFile(t, "{ local: "+symbols+"; };"))
	}
	return []string{cardsVariable + CardsFile(t, cards...)}, Library(t, "libnvidia-ml.so.1", flags...)
}

// SetCards changes the cards of the running stand-ins that have env.
func SetCards(t testing.TB, env []string, cards ...Card) {
	t.Helper()
	check(t, os.Rename(CardsFile(t, cards...), strings.TrimPrefix(env[0], cardsVariable)))
}

// CardsFile writes a file that a job can rename to $STANDIN_NVML_CARDS, to the same effect as SetCards.
func CardsFile(t testing.TB, cards ...Card) (path string) {
	t.Helper()
	return nvmlFile(t, DescribeCards(cards...))
}

// DescribeCards gives the text of such a file.
func DescribeCards(cards ...Card) string {
	var lines strings.Builder
	for i, c := range cards {
		c.UUID = cmp.Or(c.UUID, fmt.Sprintf("GPU-%08d-0000-0000-0000-000000000000", i))
		c.PCIAddress = cmp.Or(c.PCIAddress, fmt.Sprintf("0000:%02x:00.0", 0x10+i))
		c.write(&lines, "card")
		for _, instance := range c.Instances {
			instance.write(&lines, "instance")
		}
	}
	return lines.String()
}

// write gives a line that the card's devices.c searches for "\tField=".
func (c Card) write(lines *strings.Builder, kind string) {
	c.Name, c.ComputeCapability = cmp.Or(c.Name, "Stand-in H100"), cmp.Or(c.ComputeCapability, "9.0")
	c.PowerW = cmp.Or(c.PowerW, 350)
	c.PowerLimitW = cmp.Or(c.PowerLimitW, 700)
	c.MemoryTotalBytes = cmp.Or(c.MemoryTotalBytes, 80<<30)
	c.TemperatureC = cmp.Or(c.TemperatureC, 50)
	c.MemoryTemperatureC = cmp.Or(c.MemoryTemperatureC, 55)
	c.SMClockMHz = cmp.Or(c.SMClockMHz, 1980)
	lines.WriteString(kind)
	for field, value := range reflect.ValueOf(c).Fields() {
		if field.Name != "Instances" {
			fmt.Fprintf(lines, "\t%s=%s", field.Name, strings.Trim(fmt.Sprint(value), "[]"))
		}
	}
	lines.WriteString("\t\n")
}

func nvmlFile(t testing.TB, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "nvml")
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
