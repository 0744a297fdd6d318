package probes

import (
	"strings"
	"testing"
)

// treacherous stands for whatever in a file makes its parser panic.
type treacherous struct{}

func (treacherous) ReadAt([]byte, int64) (int, error) { panic("index out of range") }

func TestALibraryThatCannotBeParsedCostsOnlyItsProbes(t *testing.T) {
	l := &library{name: "libcuda.so.1", family: cuda}
	if l.findSites(treacherous{}, StepSymbol{}); len(l.sites) > 0 || len(l.problems) != 1 || !strings.Contains(l.problems[0].Why, "malformed") {
		t.Errorf("got %v and %v", l.sites, l.problems)
	}
}
