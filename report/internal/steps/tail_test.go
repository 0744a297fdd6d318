package steps_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestTheTailIsExplained(t *testing.T) {
	t.Parallel()
	slowAt := func(steps ...int64) func(*trace.Step) {
		return func(row *trace.Step) {
			for i, step := range steps {
				if row.Step == step {
					*row.DataNS += 300*Ms + int64(i)*10*Ms
				}
			}
		}
	}
	for says, p := range map[string]Planted{
		"steps 160, 190, where data grew by 345 ms. That recurs every 30 steps, as at the start of each epoch.": {Step: slowAt(40, 70, 100, 130, 160, 190)},
		"where checkpoint grew by 500 ms. That recurs every 40 steps, at each checkpoint.":                      {Step: Saving(40, Sec/2)},
		"That recurs every 50 steps, after each evaluation.":                                                    {Step: slowAt(50, 100, 150), EvalBatches: 1},
		"The tail is steps 46, 171, where data grew by 315 ms. Calls":                                           {Step: slowAt(11, 46, 171)},
	} {
		WantText(t, p.Summary(), says)
	}
	if text := TextOf(t, Planted{}.Summary()); strings.Contains(text, "tail") || strings.Contains(text, "Too few") {
		t.Errorf("a healthy run's report is\n%s", text)
	}
	WantText(t, OfLoops(NewLoop("node1", 0).Train(Times(40, Ms)...)), "Too few steps for p99: with 39, under 100")
}

func TestASlowStepIsPutDownToTheRankThatWasLate(t *testing.T) {
	t.Parallel()
	tail := FiguresOf(t, Summarise(LockStep(20, func(rank int32, row *trace.Step) {
		if Unchanged(rank, row); row.Step == 7 {
			row.DurationNS += Sec + int64(rank)
			if rank == 1 {
				row.DataNS = new(*row.DataNS + Sec)
			} else {
				row.GPUWaitNS = new(*row.GPUWaitNS + Sec)
			}
		}
	}))).Steps.Tail
	Want(t, "the slowest", fmt.Sprint(tail.Steps[0].Step, " ", *tail.Steps[0].Rank, " ", tail.Steps[0].Phase), "7 1 data")
}
