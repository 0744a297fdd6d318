package ledger_test

import (
	"encoding/json"
	"regexp"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/ledger"
)

var notWords = regexp.MustCompile(`NaN|Inf%|%!|\{[a-z ]+\}| -\d`)

func TestFindingsNeverClaimMoreThanAStep(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r := ledger.AnyReport(t)
		findings.Add(r, nil)
		text, err := json.Marshal([]any{r.Findings, r.Bottleneck, r.Prediction, findings.Table(r), findings.Forecast(r)})
		if err != nil || notWords.Match(text) {
			t.Fatalf("%v, %q in %s", err, notWords.Find(text), text)
		}
		var gainNS int64
		for _, f := range r.Findings {
			if p := f.Prediction; p != nil {
				if gainNS += p.StepNS - p.FixedStepNS; p.FixedStepNS <= 0 || p.FixedStepNS > p.StepNS {
					t.Fatalf("%s predicts %+v", f.ID, p)
				}
			}
		}
		if gainNS > r.Steps.Duration.MeanNS {
			t.Fatalf("the findings would save %d ns of a step of %d", gainNS, r.Steps.Duration.MeanNS)
		}
	})
}
