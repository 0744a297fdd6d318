//go:build linux

package gpu

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// startExported samples a card beside an exporter whose values are new at each scrape.
func startExported(t *testing.T, card tracertest.Card, variable string, line func(scrape int64) string) (*Sampler, *atomic.Int64) {
	var scrapes atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, line(scrapes.Add(1))) }))
	t.Cleanup(server.Close)
	opts := options(serveWith(tracertest.NVML(t, card)))
	helper := &wire.Client{Start: wire.Command(os.Args[0], "serve")}
	t.Cleanup(helper.Close)
	opts.Exporter, _ = dcgm.ParseURL(server.URL)
	opts.Helper = helper
	return startWith(t, opts, testLimits(), variable), &scrapes
}

func TestGPMComesBeforeAnExporter(t *testing.T) {
	t.Parallel()
	s, scrapes := startExported(t, ourCard(), firstCard, func(int64) string { return "" })
	awaitRows(t, s, 2)
	awaitFigures(t, s, ourFigures())
	if scrapes.Load() > 0 {
		t.Error("the exporter was scraped")
	}
}

func TestExporterGivesAnA100InstanceItsOwnWorkOnly(t *testing.T) {
	t.Parallel()
	parent := splitCard()
	parent.Fault = tracertest.NoGPM
	s, _ := startExported(t, parent, "CUDA_VISIBLE_DEVICES=MIG-ours", func(scrape int64) string {
		return fmt.Sprintf(`DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-ours",GPU_I_ID="1"} 0.99
DCGM_FI_DEV_POWER_USAGE{UUID="GPU-ours",GPU_I_ID="7"} 300
DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-ours",GPU_I_ID="7"} 0.12%09d`, scrape)
	})
	var row trace.GPU
	eventually(t, s, "work", func() bool {
		row = awaitRows(t, s, 1)[0]
		return row.WorkSource != nil
	})
	want := columns{"sm_active_pct": 12.0, "memory_used_bytes": int64(1 << 30), "memory_total_bytes": int64(10 << 30), "xids": ""}
	if wrong := differences(figures(row), want); wrong != nil || *row.WorkSource != fromExporter || manifestOf(s).GPUs[0].Sources["sm_active_pct"] != fromExporter {
		t.Errorf("%q, from %s", wrong, *row.WorkSource)
	}
}

func TestExportersZerosForABusyCardAreNotBelieved(t *testing.T) {
	t.Parallel()
	// Its values fall to zero once the card has been seen busy for a while.
	s, _ := startExported(t, withFault(tracertest.NoGPM), firstCard, func(scrape int64) string {
		return fmt.Sprintf(`DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-ours"} %g`, float64(max(10-scrape, 0))/10)
	})
	eventually(t, s, "reason", func() bool {
		list := manifestOf(s).Unmeasured
		return len(list) > 0 && list[0].Why == errSilentZeros.Why
	})
	for _, row := range s.Take() {
		if row.SMActivePct != nil && *row.SMActivePct == 0 {
			t.Error("a zero was recorded")
		}
	}
}
