package summary

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// MFU is the id under which model FLOPs utilization is said to be unmeasured.
const MFU = "mfu"

func noMFU(why, remedy string) *trace.Unmeasured {
	return &trace.Unmeasured{ID: MFU, What: "MFU", Why: why, Remedy: remedy}
}

// peaks has dense BF16 TFLOPS from NVIDIA's data sheets. The first row whose words are all in a card's name counts.
var peaks = []struct {
	words  string
	tflops float64
}{
	{"GB200", 2500}, {"B200", 2250},
	{"H200 NVL", 835}, {"H200", 989}, {"GH200", 989},
	{"H100 NVL", 835}, {"H100 PCIE", 756}, {"H100", 989},
	{"A100", 312}, {"A40", 149.7}, {"A30", 165}, {"L40S", 362}, {"L4", 121},
}

// AddThroughput works out the report's throughput, with any parts of the workload that override has.
func AddThroughput(r *model.Report, override trace.Workload) {
	t := model.Throughput{Workload: combined(override, r.Throughput.Workload)}
	r.Unmeasured = slices.DeleteFunc(r.Unmeasured, func(u trace.Unmeasured) bool { return u.ID == MFU })
	perSecond := func(perStep *float64) *float64 {
		if step := r.Steps.Duration; perStep != nil && step != nil && step.MeanNS > 0 {
			return new(*perStep * 1e9 / float64(step.MeanNS))
		}
		return nil
	}
	t.TokensPerS, t.SamplesPerS = perSecond(t.TokensPerStep), perSecond(t.SamplesPerStep)
	if t.FLOPsPerS = perSecond(t.FLOPsPerStep); t.FLOPsPerS != nil {
		peak, gap := jobPeak(r, t.PeakFLOPs)
		if gap == nil && *t.FLOPsPerS > peak {
			gap = noMFU("it comes to over 100%", "check --flops-per-step and --peak-flops")
		}
		if gap != nil {
			r.Unmeasured = append(r.Unmeasured, *gap)
		} else {
			t.PeakFLOPsPerS, t.MFUPct = &peak, new(100**t.FLOPsPerS/peak)
		}
	}
	r.Throughput = t
}

// combined takes each part from the first workload that has it.
func combined(a, b trace.Workload) trace.Workload {
	return trace.Workload{
		TokensPerStep:  cmp.Or(a.TokensPerStep, b.TokensPerStep),
		SamplesPerStep: cmp.Or(a.SamplesPerStep, b.SamplesPerStep),
		FLOPsPerStep:   cmp.Or(a.FLOPsPerStep, b.FLOPsPerStep),
		PeakFLOPs:      cmp.Or(a.PeakFLOPs, b.PeakFLOPs),
	}
}

func jobPeak(r *model.Report, each *float64) (total float64, _ *trace.Unmeasured) {
	gap := noMFU("no card was seen", "give one card's peak with --peak-flops, such as 989T")
	cards := lo.Ternary(r.Cards != nil, r.Cards, r.GPUs)
	switch {
	case slices.ContainsFunc(r.Findings, func(f model.Finding) bool { return f.ID == "missing_ranks" }):
		return 0, noMFU("the cards of some ranks were not recorded", "record every rank")
	case r.Cards == nil && len(r.Attempts) > 1 && len(cards) > 0:
		return 0, noMFU("a saved report does not say which cards each attempt had", "name the run directory")
	case each != nil && len(cards) > 0:
		return *each * float64(len(cards)), nil
	case each != nil:
		return *each * float64(r.WorldSize()), nil
	case len(cards) == 0:
		return 0, gap
	}
	for _, g := range cards {
		name := ptr.Deref(g.Name, g.UUID)
		peak := cardPeak(name)
		gap.Why = "the peak of " + name + " is not known"
		if peak == 0 || g.ParentUUID != nil {
			return 0, gap
		}
		total += peak
	}
	return total, nil
}

func cardPeak(name string) float64 {
	has := strings.FieldsFunc(strings.ToUpper(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	for _, row := range peaks {
		if lo.Every(has, strings.Fields(row.words)) {
			return row.tflops * 1e12
		}
	}
	return 0
}
