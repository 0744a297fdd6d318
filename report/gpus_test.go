package report_test

import (
	"math"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestGPUMeansLeaveOutStartUpAndShutdown(t *testing.T) {
	for _, seconds := range []int64{12, 600, 86_400} {
		// The card works in the middle third, which starts and ends within a sample.
		l := newLoop("node1", 0).train(seconds*s/3+s/2, seconds*s/6, seconds*s/6)
		rows := trace.Rows{Steps: l.rows}
		for end := s; end <= seconds*s; end += s {
			busy := 0.0
			if end-s >= l.rows[0].DurationNS && end <= l.now {
				busy = 92
			}
			rows.GPU = append(rows.GPU, sample("node1", "GPU-a", end, busy))
		}
		g := figuresOf(t, summarise(rows)).GPUs[0]
		want(t, "window", g.Window, figures.Steady)
		want(t, "busy", *g.BusyPct, 92)
	}
}

func TestGPUMeansWeighByIntervalAndSkipNulls(t *testing.T) {
	long, null, nan := sample("node1", "GPU-a", 4*s, 100), sample("node1", "GPU-a", 5*s, 0), sample("node1", "GPU-a", 6*s, math.NaN())
	long.IntervalNS, null.BusyPct = 3*s, nil
	summary := summarise(trace.Rows{GPU: []trace.GPU{sample("node1", "GPU-a", s, 20), long, null, nan}})
	g := figuresOf(t, summary).GPUs[0]
	want(t, "window", g.Window, figures.WholeRun)
	want(t, "busy", *g.BusyPct, 80)
	want(t, "SM active", g.SMActivePct, nil)
	wantText(t, summary, "whole run", "GPU-a 80% - - - - - -")
}

func TestACardThatTwoRecordersSampledCountsOnce(t *testing.T) {
	var first, second trace.Rows
	for end := s; end <= 10*s; end += s {
		first.GPU = append(first.GPU, sample("node1", "GPU-a", end, 0), sample("node1", "GPU-a", 10*s+end, 100))
		if end < 10*s {
			second.GPU = append(second.GPU, sample("node1", "GPU-a", 10*s+end+s/2, 100))
		}
	}
	gpus := figuresOf(t, summarise(first, second)).GPUs
	want(t, "cards", len(gpus), 1)
	wantNear(t, "busy", *gpus[0].BusyPct, 50)
}

func TestStepsShorterThanASampleFallBackToTheWholeRun(t *testing.T) {
	rows := trace.Rows{Steps: newLoop("node1", 0).train(ms, ms, ms).rows, GPU: []trace.GPU{sample("node1", "GPU-a", s, 5)}}
	g := figuresOf(t, summarise(rows)).GPUs[0]
	want(t, "window", g.Window, figures.WholeRun)
	want(t, "busy", *g.BusyPct, 5)
}

func TestCardsWithLikeUUIDsAreToldApart(t *testing.T) {
	rows := trace.Rows{GPU: []trace.GPU{sample("node1", "GPU-00000000-000000001", s, 10), sample("node1", "GPU-00000000-000000002", s, 20)}}
	wantText(t, summarise(rows), "...000000001 10%", "...000000002 20%")
}
