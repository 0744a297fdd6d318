package hosts_test

import (
	"fmt"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

func TestTheJobsMemoryTakesThePlaceOfItsRSS(t *testing.T) {
	t.Parallel()
	first, second := Watched("node1", "a", 0, 10), Watched("node1", "b", 3*Ms, 10)
	WantText(t, Summarise(first, second), "peak RSS 200 MiB")
	for i := range int64(10) {
		first.Host[i].MemoryBytes, first.Host[i].CopiedBytes = new((20+i)*MiB), new(i*MiB)
		second.Host[i].MemoryBytes = new(30 * MiB)
	}
	WantText(t, Summarise(first, second), "peak memory 59.0 MiB")
	h := FiguresOf(t, Summarise(first, second)).Hosts[0]
	Want(t, "peaks", fmt.Sprint(*h.RSSPeakBytes, *h.MemoryPeakBytes, *h.CopiedPeakBytes), fmt.Sprint(200*MiB, 59*MiB, 9*MiB))
}
