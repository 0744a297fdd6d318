package report_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/demo"
)

// symptoms names what is amiss in a report.
func symptoms(r model.Report) (found []string) {
	var idle, hollow, cool, full int
	for _, card := range r.GPUs {
		switch {
		case *card.BusyPct < 60:
			idle++
		case *card.BusyPct > 92 && *card.SMActivePct < 60:
			hollow++
		case *card.BusyPct > 92 && *card.SMActivePct > 65 && *card.PowerW < 400:
			cool++
		case *card.BusyPct > 92 && *card.BusyPct < 98 && *card.SMActivePct > 65 && *card.SMActivePct < 75:
			full++
		}
	}
	for name, shows := range map[string]bool{
		"waits for data":                    r.Steps.Phases["data"].MeanNS > r.Steps.Duration.MeanNS/20,
		"slow steps":                        r.Steps.Duration.P50NS > 150e6,
		"all cards work":                    full == 4,
		"all cards idle":                    idle == 4,
		"all cards busy with little work":   hollow == 4,
		"three cards wait for an idle one":  hollow == 3 && idle == 1,
		"three cards wait for a slowed one": hollow == 3 && cool == 1,
	} {
		if shows {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	return found
}

func findingsOf(r model.Report) (named []string) {
	for _, f := range r.Findings {
		if f.Rank != nil {
			f.ID += fmt.Sprint(" ", *f.Rank)
		}
		named = append(named, strings.TrimSpace(f.ID+" "+ptr.Deref(f.Phase, "")))
	}
	return named
}

func TestDemoScenariosShowTheirSymptomsAndFindingsAndNoOthers(t *testing.T) {
	t.Parallel()
	seeds := []uint64{1, 2, 3}
	if testing.Short() {
		seeds = seeds[:1]
	}
	for scenario, want := range map[string]struct{ symptoms, findings string }{
		"healthy":     {"all cards work", ""},
		"input-bound": {"all cards idle, slow steps, waits for data", "input_bound data"},
		"straggler":   {"slow steps, three cards wait for an idle one", "straggler 2 backward"},
		"throttled":   {"slow steps, three cards wait for a slowed one", "throttled 2 gpu_wait"},
		"low-work":    {"all cards busy with little work", "low_work"},
	} {
		for _, seed := range seeds {
			t.Run(fmt.Sprint(scenario, " ", seed), func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				Must(t, demo.Run(t.Context(), demo.Options{Dir: dir, Scenario: scenario, Duration: time.Minute, Seed: seed}))
				r := FiguresOf(t, Load(t, dir))
				Want(t, "symptoms", strings.Join(symptoms(r), ", "), want.symptoms)
				Want(t, "findings", strings.Join(findingsOf(r), ", "), want.findings)
				Want(t, "on the GPU's clock", r.Steps.IsOnDevice(), true)
				if !r.Complete || !r.Simulated || r.Steps.Warmup != 2 || len(r.Unmeasured) > 0 {
					t.Errorf("the report is %+v", r)
				}
			})
		}
	}
}
