package compare_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// runOf has one step of warm-up, and then these.
func runOf(t *testing.T, durations ...[]int64) *model.Report {
	return new(FiguresOf(t, OfLoops(NewLoop("node1", 0).Train(durations[0][0]).Train(slices.Concat(durations...)...))))
}

func medians(errorPct float64, ms ...int64) (runs []*model.Report) {
	for _, p50 := range ms {
		runs = append(runs,
			&model.Report{Steps: model.Steps{Duration: &model.Distribution{P50NS: p50 * Ms}, P50ErrorPct: &errorPct}})
	}
	return runs
}

func TestAMediansChangeIsGivenWithItsNoise(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		base, run []*model.Report
		want      string
	}{
		// Runs are taken to differ by 1%, so the margin is 1.645%.
		"the same":      {medians(0, 100), medians(0, 100), "0.984 1.000 1.017 pass"},
		"at the limit":  {medians(0, 100), medians(0, 105), "1.033 1.050 1.067 cannot tell"},
		"over it":       {medians(0, 100), medians(0, 110), "1.082 1.100 1.118 fail"},
		"twice as fast": {medians(0, 100), medians(0, 50), "0.492 0.500 0.508 pass"},
		// The deviation is the root of 2 x 2% squared and 1% squared, which is 3%.
		"noisy steps": {medians(2, 100), medians(2, 110), "1.047 1.100 1.156 cannot tell"},
		// Each baseline is ln 1.25 from their middle, which makes the deviation 0.2734.
		"baselines far apart": {medians(0, 80, 125), medians(0, 110), "0.702 1.100 1.725 cannot tell"},
	} {
		change := compare.Median(c.base, c.run)
		Want(t, name, fmt.Sprintf("%.3f %.3f %.3f %v", change.Low, change.Ratio, change.High, change.Against(0.05)), c.want)
	}
}

func TestARunNeedsTwentySteadySteps(t *testing.T) {
	t.Parallel()
	Want(t, "with none", compare.Unfit(new(model.Report)), "has no training steps")
	WantPhrases(t, compare.Unfit(runOf(t, Times(19, Ms))), "has 19 steady steps")
	Want(t, "with 20", compare.Unfit(runOf(t, Times(20, Ms))), "")
}

func TestATailIsWorseOnlyIfItIsSoAgainstEveryBaseline(t *testing.T) {
	t.Parallel()
	level := runOf(t, Times(200, 100*Ms))
	spiky := runOf(t, slices.Repeat(append(Times(9, 100*Ms), 140*Ms), 20))
	verdict := func(run *model.Report, baselines ...*model.Report) compare.Verdict {
		return compare.Tail(baselines, []*model.Report{run}, 1.05).Against(1.05)
	}
	Want(t, "a new tail", verdict(spiky, level), compare.Fail)
	Want(t, "a tail that one baseline has", verdict(spiky, level, spiky), compare.Pass)
	Want(t, "a tail that has gone", verdict(level, spiky), compare.Pass)
	Want(t, "one stall", verdict(runOf(t, Times(100, 100*Ms), Times(1, 9*Sec), Times(99, 100*Ms)), level),
		compare.CannotTell)
}

func TestStepsAreScaledToTheFirstRunsWork(t *testing.T) {
	t.Parallel()
	small, large := runOf(t, Times(20, 10*Ms)), runOf(t, Times(20, 60*Ms))
	small.Throughput.SamplesPerStep, large.Throughput.SamplesPerStep = new(2.0), new(8.0)
	small.Throughput.TokensPerStep, large.Throughput.TokensPerStep = new(100.0), new(0.0)
	scaled, unit := compare.ForLikeWork([]*model.Report{small, large})
	Want(t, "the unit that both have", unit, "sample")
	Want(t, "the first", scaled[0].Steps.Duration.P50NS, 10*Ms)
	Want(t, "the second", scaled[1].Steps.Duration.P50NS, 15*Ms)
	Want(t, "its histogram", scaled[1].Steps.Histogram.NS[0], 15*Ms)
	Want(t, "the original", large.Steps.Duration.P50NS, 60*Ms)
}

func TestASettingDiffersOnlyIfBothRunsKnowIt(t *testing.T) {
	t.Parallel()
	base, run := runOf(t, Times(2, Ms)), runOf(t, Times(2, Ms))
	Want(t, "differences between like runs", len(compare.Differences(base, run)), 0)
	base.Context = map[string]string{"loader.batch_size": "8", "version.torch": "2.8", "env.NCCL_ALGO": "Ring"}
	run.Context = map[string]string{"loader.batch_size": "16"}
	run.GPUs = []model.GPU{{Name: new("H100")}, {Name: new("H100")}}
	Want(t, "differences", fmt.Sprint(compare.Differences(base, run)),
		"[{GPUs none 2 x H100 true} {env.NCCL_ALGO Ring unset false} {batch size 8 16 true}]")
}

func TestTheDirectoriesOfOneRunAreReadAsOne(t *testing.T) {
	t.Parallel()
	write := func(host, id string) string {
		m := Manifest(host)
		m.RunID = id
		return Record(t, t.TempDir(), m, trace.Rows{Steps: NewLoop(host, 0).Train(Times(5, Ms)...).Rows})
	}
	runs, err := compare.Read([]string{write("node1", "a"), write("node1", "b"), write("node2", "a")}, trace.Workload{})
	Must(t, err)
	Want(t, "runs", len(runs), 2)
	Want(t, "the first one's steps", runs[0].Steps.Total, 10)
	Want(t, "the second one's", runs[1].Steps.Total, 5)
}
