package findings_test

import (
	"math/rand/v2"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// allocating is 200 steps, ten a second, on a card of 80 GiB. Its functions give MiB at a step.
type allocating struct {
	live, reserved, outside func(step int64) int64
	peakStep                int64
}

func always(mebibytes int64) func(int64) int64 { return func(int64) int64 { return mebibytes } }

func from(start, perStep int64) func(int64) int64 {
	return func(step int64) int64 { return start + step*perStep }
}

func (a allocating) summary() *report.Summary {
	summary := Planted{
		Step: func(row *trace.Step) {
			row.AllocatedBytes, row.ReservedBytes = new(a.live(row.Step)*MiB), new(a.reserved(row.Step)*MiB)
		},
		Card: func(second int64, g *trace.GPU) {
			g.MemoryUsedBytes = new((a.reserved(10*second) + a.outside(10*second)) * MiB)
		},
	}.Summary()
	// A step needs 10 GiB more than it keeps.
	peak := Peak(0, a.live(199)*MiB+10*GiB)
	peak.Step = &a.peakStep
	summary.Add(trace.Rows{Peaks: []trace.Peak{peak}})
	return summary
}

func TestACardIsJudgedByItsLiveTensors(t *testing.T) {
	t.Parallel()
	pool, context := always(60<<10), always(500)
	for want, job := range map[string]allocating{
		// 69 GiB, less the first one, is 1,088 times 64 MiB.
		"by 64.0 MiB a step; near step 1,088; kept across steps": {from(1024, 64), from(12<<10, 64), context, 199},
		// NVML sees only the pool, as in JAX.
		"by 64.0 MiB a step; near step 1,088": {from(1024, 64), pool, context, 199},
		"by 64.0 MiB a step; by step 1,24":    {from(1024, 64), pool, context, 0},
		"by 1.00 MiB a step":                  {from(100, 1), pool, context, 199},
		// This is little beside the tensors, and much of the room.
		"by 4.00 MiB a step":                 {from(64<<10, 4), pool, context, 199},
		"by 32.0 MiB a step":                 {func(step int64) int64 { return 1024 + 32*max(step-100, 0) }, pool, context, 199},
		"outside the job's allocator; !kept": {always(1024), always(2048), from(500, 16), 3},
	} {
		wantGrowth(t, job.summary(), want)
	}
	for name, job := range map[string]allocating{
		"a cache that grows":        {always(1024), from(2048, 64), context, 3},
		"a queue that has filled":   {func(step int64) int64 { return 64 * min(step, 90) }, from(2048, 64), context, 90},
		"outputs kept for an epoch": {func(step int64) int64 { return 1024 + step%100*64 }, pool, context, 99},
		"layers that are unfrozen":  {func(step int64) int64 { return 1024 + step/120*4096 }, pool, context, 120},
	} {
		t.Run(name, func(t *testing.T) { wantGrowth(t, job.summary(), "") })
	}
}

func TestBatchesOfAnySizeAreNoLeak(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	for range 400 {
		rows := CardJob{Steps: 16}.Rows()
		for i := range rows.Steps {
			rows.Steps[i].AllocatedBytes = new(GiB + random.Int64N(4*GiB))
		}
		rows.Peaks = []trace.Peak{Peak(0, 8*GiB)}
		wantGrowth(t, Summarise(rows), "")
	}
}

func TestASweepOfLargerModelsIsNoLeak(t *testing.T) {
	t.Parallel()
	wantGrowth(t, Planted{Step: func(row *trace.Step) {
		row.Stretch, row.AllocatedBytes = new(int32(row.Step/40)), new((1+row.Step/40)*GiB)
	}}.Summary(), "")
}

func TestTheRankThatLeaksFastestIsNamed(t *testing.T) {
	t.Parallel()
	var all []trace.Rows
	for rank, perStep := range []int64{0, 8, 32} {
		rows := WithMemory(int32(rank), 8*GiB)
		for i := range rows.Steps {
			rows.Steps[i].AllocatedBytes = new(GiB + rows.Steps[i].Step*perStep*MiB)
		}
		all = append(all, rows)
	}
	wantGrowth(t, Summarise(all...), "of rank 2 keep growing, by 32.0 MiB a step; on 1 other rank too")
}
