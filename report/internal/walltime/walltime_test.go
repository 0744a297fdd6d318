package walltime_test

import (
	"fmt"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestTimeAndGPUHoursAddUp(t *testing.T) {
	t.Parallel()
	var rows trace.Rows
	for rank := range int32(2) {
		l := NewLoop("node1", rank)
		l.Now = 10 * Sec
		l.Train(5 * Sec).Train(Times(30, Sec)...)
		l.Add(trace.Eval, 6*Sec)
		l.Add(trace.Train, 3*Sec).CheckpointNS = new(2 * Sec)
		rows.Steps, rows.GPU = append(rows.Steps, l.Rows...), append(rows.GPU, Sample("node1", fmt.Sprint("GPU-", rank), Sec, 90))
		rows.Spans = append(rows.Spans, trace.Span{Process: l.ID, Start: At(l.Now), DurationNS: Sec, Kind: trace.CheckpointSpan})
	}
	spent := FiguresOf(t, Summarise(rows)).Time
	for use, seconds := range map[string]int64{"startup": 10, "warmup": 5, "training": 31, "evaluation": 6, "checkpoint": 3, "other": 5} {
		Want(t, use, spent.Uses[use].WallNS, seconds*Sec)
		WantNear(t, use+" GPU-hours", *spent.Uses[use].GPUHours, 2*float64(seconds)/3600)
	}
	Want(t, "wall time", spent.WallNS, 60*Sec)
	if idle := FiguresOf(t, Summarise()).Time; len(idle.Uses) != 1 || idle.GPUHours != nil {
		t.Errorf("with no rows and no card, time is %+v", idle)
	}
}
