//go:build linux && cgo

package cases

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"text/tabwriter"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	measured   = "measured"
	upperBound = "upper_bound"
	// tolerance is the share of the real gain by which a prediction may miss.
	tolerance = 0.1
)

// gain is what a finding says that fixing it would save, beside what the twin saved.
type gain struct {
	finding, basis      string
	per                 string
	predictedMS, realMS float64
}

func (g gain) miss() float64 { return (g.predictedMS - g.realMS) / math.Abs(g.realMS) }

func (g gain) holds() bool {
	return g.miss() >= -tolerance && (g.basis == upperBound || g.miss() <= tolerance)
}

func TestEveryTwinGainsWhatWasPredicted(t *testing.T) {
	t.Parallel()
	table := tabwriter.NewWriter(t.Output(), 0, 0, 2, ' ', 0)
	var rows []*string
	t.Cleanup(func() {
		_, _ = fmt.Fprintln(table, "case\tway\tfinding\tbasis\tpredicted\treal\terror")
		for _, row := range rows {
			_, _ = fmt.Fprint(table, *row)
		}
		must(t, table.Flush())
	})
	for _, name := range slices.Sorted(maps.Keys(All())) {
		c := All()[name]
		for _, way := range c.Ways {
			if c.Basis == "" || !c.HasAnswer(way) {
				continue
			}
			row := new("")
			rows = append(rows, row)
			t.Run(name+"."+way, func(t *testing.T) {
				t.Parallel()
				run := Replay(t, Unpack(t, fixturePath(c.card(), name, way)))
				twin := replayFixture(t, c.card(), twinOf(name), way)
				g := gainOf(t, run, twin)
				*row = fmt.Sprintf("%s\t%s\t%s\t%s\t%.1f ms a %s\t%.1f ms\t%+.0f%%\n",
					name, way, g.finding, g.basis, g.predictedMS, g.per, g.realMS, 100*g.miss())
				if !g.holds() {
					t.Errorf("%s predicts a gain of %.1f ms a %s (%s), and the twin gains %.1f",
						g.finding, g.predictedMS, g.per, g.basis, g.realMS)
				}
				// A measured prediction that holds is better than the upper bound that was asked for.
				if g.basis != c.Basis && g.basis != measured {
					t.Errorf("the basis of %s is %q, want %q", g.finding, g.basis, c.Basis)
				}
				twin.Want(t, Answer{"findings.*.id": map[string]any{"lacks": []any{g.finding}}})
			})
		}
	}
}

func TestEveryTwinGivesItsAnswer(t *testing.T) {
	t.Parallel()
	for name, c := range All() {
		for _, way := range c.Ways {
			if c.TwinAnswer != nil && c.HasAnswer(way) {
				t.Run(name+"."+way, func(t *testing.T) {
					t.Parallel()
					replayFixture(t, c.card(), twinOf(name), way).Want(t, c.TwinAnswer)
				})
			}
		}
	}
}

func gainOf(t *testing.T, run, twin *Run) gain {
	finding := predictingFinding(run)
	if finding == nil {
		t.Fatalf("its first finding has no cost:\n%s", run.Text)
	}
	g := gain{finding: finding["id"].(string)}
	g.basis, _ = finding["basis"].(string)
	if ns, isShareOfStep := finding["step_cost_ns"].(float64); isShareOfStep {
		g.per, g.predictedMS, g.realMS = "step", ns/1e6, meanStepMS(run)-meanStepMS(twin)
	} else {
		g.per, g.predictedMS, g.realMS = "run", finding["cost_ns"].(float64)/1e6, trainingMS(run)-trainingMS(twin)
	}
	return g
}

// predictingFinding gives the first finding if its cost is a prediction. That of a hang or an idle card is only how
// long it lasted.
func predictingFinding(run *Run) map[string]any {
	finding, _ := LookUp(run.Report, "findings.0").(map[string]any)
	hasCost := finding["cost_ns"] != nil || finding["step_cost_ns"] != nil
	if !hasCost || finding["id"] == "hang" || finding["id"] == "idle_gpu" {
		return nil
	}
	return finding
}

func meanStepMS(run *Run) float64 {
	return LookUp(run.Report, "steps.duration.mean_ns").(float64) / 1e6
}

// trainingMS is the time from the end of the first step to the end of the last, with all that came between them.
func trainingMS(run *Run) float64 {
	var ends []int64
	for _, step := range run.Rows.Steps {
		if step.Kind == trace.Train {
			ends = append(ends, step.Start.UnixNano()+step.DurationNS)
		}
	}
	return float64(slices.Max(ends)-slices.Min(ends)) / 1e6
}

// wantLedgerToAddUp also holds the report's prediction to its finding, whose cost is what the twins test.
func wantLedgerToAddUp(t *testing.T, run *Run) {
	var sum float64
	ledger, _ := run.Report["ledger"].([]any)
	for _, entry := range ledger {
		ns := LookUp(entry, "step_ns").(float64)
		if sum += ns; ns < 0 {
			t.Errorf("the ledger has %v", entry)
		}
	}
	mean, _ := LookUp(run.Report, "steps.duration.mean_ns").(float64)
	if sum != mean {
		t.Errorf("the ledger adds up to %.0f ns, and the mean step is %.0f", sum, mean)
	}
	if id, isPredicted := LookUp(run.Report, "prediction.finding").(string); isPredicted {
		finding := LookUp(run.Report, "findings.id="+id)
		cost, _ := LookUp(finding, "step_cost_ns").(float64)
		run.Want(t, Answer{
			"prediction.step_ns":       mean,
			"prediction.fixed_step_ns": mean - cost,
			"prediction.basis":         LookUp(finding, "basis"),
		})
	}
}
