package summary_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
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
		rows.Steps = append(rows.Steps, l.Rows...)
		rows.GPU = append(rows.GPU, Sample("node1", fmt.Sprint("GPU-", rank), Sec, 90))
		rows.Spans = append(rows.Spans,
			trace.Span{Process: l.ID, Start: At(l.Now), DurationNS: Sec, Kind: trace.CheckpointSpan})
	}
	spent := FiguresOf(t, Summarise(rows)).Time
	for use, seconds := range map[string]int64{"startup": 10, "warmup": 5, "training": 31, "evaluation": 6,
		"checkpoint": 3, "other": 5} {
		Want(t, use, spent.Uses[use].WallNS, seconds*Sec)
		WantNear(t, use+" GPU-hours", *spent.Uses[use].GPUHours, 2*float64(seconds)/3600)
	}
	Want(t, "wall time", spent.WallNS, 60*Sec)
	if idle := FiguresOf(t, Summarise()).Time; len(idle.Uses) != 1 || idle.GPUHours != nil {
		t.Errorf("with no rows and no card, time is %+v", idle)
	}
}

// secondsOf gives the seconds of each use, in the order of model.Uses.
func secondsOf(spent *model.Time) string {
	var seconds []float64
	for _, use := range model.Uses {
		seconds = append(seconds, float64(spent.Uses[use].WallNS)/1e9)
	}
	return fmt.Sprint(seconds)
}

// trainingFrom has steps of a second, of which the first is warm-up.
func trainingFrom(host string, rank int32, second int64, steps int) trace.Rows {
	l := NewLoop(host, rank)
	l.Now = second * Sec
	return trace.Rows{Steps: l.Train(Times(steps, Sec)...).Rows}
}

func TestWhereAMinuteGoes(t *testing.T) {
	t.Parallel()
	attached := Manifest("node1")
	attached.Attached = true
	for name, c := range map[string]struct {
		manifest trace.Manifest
		rows     []trace.Rows
		want     string
	}{
		"one process":             {Manifest("node1"), []trace.Rows{trainingFrom("node1", 0, 10, 20)}, "[10 1 19 0 0 30]"},
		"a start nobody saw":      {attached, []trace.Rows{trainingFrom("node1", 0, 10, 20)}, "[0 1 19 0 0 40]"},
		"steps past the manifest": {Manifest("node1"), []trace.Rows{trainingFrom("node1", 0, 10, 70)}, "[10 1 69 0 0 0]"},
		"two in turn": {
			Manifest("node1"), []trace.Rows{trainingFrom("node1", 0, 10, 20), trainingFrom("node1", 1, 35, 20)}, "[15 2 38 0 0 5]",
		},
		"the mean of two nodes": {
			Manifest("node2"), []trace.Rows{trainingFrom("node1", 0, 10, 20), trainingFrom("node2", 1, 20, 40)}, "[15 1 29 0 0 15]",
		},
	} {
		summary := Summarise(c.rows...)
		summary.AddManifest(c.manifest)
		Want(t, name, secondsOf(FiguresOf(t, summary).Time), c.want)
	}
}

func TestTheUsesFillTheRunHoweverProcessesOverlap(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var whole, merged summary.WallTime
		for rank := range rapid.Int32Range(1, 4).Draw(t, "processes") {
			l := NewLoop("node1", rank)
			l.Now = rapid.Int64Range(0, 30).Draw(t, "start") * Sec
			for _, ms := range rapid.SliceOfN(rapid.Int64Range(0, 3000), 1, 10).Draw(t, "steps") {
				row := l.Add(rapid.SampledFrom([]string{trace.Train, trace.Eval}).Draw(t, "kind"), ms*Ms)
				row.CheckpointNS = new(rapid.Int64Range(0, ms).Draw(t, "saving") * Ms)
			}
			var own summary.WallTime
			own.Add(trace.Rows{Steps: l.Rows})
			whole.Add(trace.Rows{Steps: l.Rows})
			merged.Merge(&own)
		}
		var a, b model.Report
		whole.Describe(&a, []trace.Manifest{Manifest("node1")})
		merged.Describe(&b, []trace.Manifest{Manifest("node1")})
		WantNear(t, "the whole", a.Time.WallNS, 60*Sec)
		for name, use := range a.Time.Uses {
			if apart := b.Time.Uses[name].WallNS - use.WallNS; use.WallNS < 0 || max(apart, -apart) > 1 {
				t.Fatalf("the rows give %s, and the merged parts %s", secondsOf(a.Time), secondsOf(b.Time))
			}
		}
	})
}

func TestTimeGoesToWhatTheCardDidAndNotToWhereTheHostWaited(t *testing.T) {
	t.Parallel()
	job := CardJob{Steps: 102, EvalEvery: 10, Edit: func(step int64, w *Work) {
		if step == 55 {
			// On the host, the save first waits about 5 s for the steps before it.
			w.Checkpoint = Cost{HostNS: 6 * Sec, CardNS: Ms}
		}
	}}
	uses := FiguresOf(t, Summarise(job.Rows())).Time.Uses
	WantNear(t, "warm-up", uses["warmup"].WallNS, 91*Ms)
	WantNear(t, "training", uses["training"].WallNS, 100*91*Ms)
	WantNear(t, "evaluation", uses["evaluation"].WallNS, 10*31*Ms)
	WantNear(t, "the save", uses["checkpoint"].WallNS, 869*Ms)

	// With no phases, it is taken to open its step, and so has that step's 90 ms too.
	job.SampledEvery = Never
	WantNear(t, "the unsampled save", FiguresOf(t, Summarise(job.Rows())).Time.Uses["checkpoint"].WallNS, 958*Ms)
}
