package probes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// treacherous stands for whatever in a file makes its parser panic.
type treacherous struct{}

func (treacherous) ReadAt([]byte, int64) (int, error) { panic("index out of range") }

func TestALibraryThatCannotBeParsedCostsOnlyItsProbes(t *testing.T) {
	l := &library{name: "libcuda.so.1", family: cuda}
	if l.findSites(treacherous{}, stepSymbol{}); len(l.sites) > 0 || len(l.problems) != 1 || !strings.Contains(l.problems[0].Why, "malformed") {
		t.Errorf("got %v and %v", l.sites, l.problems)
	}
}

// Without the second probe, a single step's cost is only estimated, and sampled counts can be three times too high.
func TestEachSingleSteppedCallIsTimedFromASecondProbe(t *testing.T) {
	file, err := os.Open(filepath.Join(tracertest.CUDA(t, true), "libcuda.so.1"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	l := &library{name: "libcuda.so.1", family: cuda}
	l.findSites(file, stepSymbol{})
	stepped, restarts := 0, 0
	for _, site := range l.sites {
		if site.Stepped && site.Function != 0 {
			stepped++
		}
		if site.Role == bpf.Restart && site.StackUsed == 8 {
			restarts++
		}
	}
	if stepped == 0 || restarts != stepped {
		t.Errorf("%d calls are single-stepped, and %d have a second probe", stepped, restarts)
	}
}
