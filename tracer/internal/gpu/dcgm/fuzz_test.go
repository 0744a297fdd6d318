package dcgm

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzPage(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		cards, _ := parse([]byte(text))
		for card, r := range cards {
			if data, err := json.Marshal(r.work()); err != nil || strings.Contains(string(data), "-") && !strings.Contains(string(data), "e-") {
				t.Errorf("%v has %s: %v", card, data, err)
			}
		}
	}, "# TYPE DCGM_FI_PROF_SM_ACTIVE gauge\nDCGM_FI_PROF_SM_ACTIVE{gpu=\"0\",UUID=\"GPU-a\",GPU_I_ID=\"1\"} 0.5\n")
}

func FuzzURL(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if address, err := ParseURL(text); err == nil && address != nil && (!strings.HasPrefix(address.Scheme, "http") || address.Host == "") {
			t.Errorf("got %v", address)
		}
	}, "http://localhost:9400/metrics", "node1:9400")
}
