package summary_test

import (
	"fmt"
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestCompleteNeedsEveryRecorderClosed(t *testing.T) {
	t.Parallel()
	running := Manifest("node2")
	running.Closed, running.Exit = false, nil
	summary := OfManifests(Manifest("node1"), running)
	Want(t, "complete", FiguresOf(t, summary).Complete, false)
	WantText(t, summary, "incomplete: 1 of 2 recorders", "node2", "end was not seen")

	summary.AddManifest(Manifest("node2"))
	r := FiguresOf(t, summary)
	Want(t, "complete after an update", r.Complete, true)
	Want(t, "recorders", len(r.Recorders), 2)
	Want(t, "CPU", r.Job.Exit.CPUNS, 190*Sec)

	Want(t, "complete with no manifest", FiguresOf(t, report.New()).Complete, false)
}

func TestOneFailureIsTheJobs(t *testing.T) {
	t.Parallel()
	killed := Manifest("node2")
	killed.Exit = &trace.Exit{Signal: new("SIGKILL")}
	WantText(t, OfManifests(Manifest("node1"), killed, Manifest("node3")), "Killed by SIGKILL", "on 3 hosts")
}

func TestGapsAndCostsCombine(t *testing.T) {
	t.Parallel()
	cheap, dear := Manifest("node1"), Manifest("node2")
	noDriver := trace.Unmeasured{What: "GPUs", Why: "no driver", Remedy: "install one"}
	cheap.Unmeasured, dear.Unmeasured = []trace.Unmeasured{noDriver}, []trace.Unmeasured{noDriver}
	cheap.Losses, dear.Losses = map[string]int64{"events_lost": 1, "calls_lost": 0}, map[string]int64{"events_lost": 2}
	cheap.Overhead = trace.Overhead{BudgetPct: new(1.0), ProbePct: new(0.1), UnsampledPct: new(0.1), RecorderCPUNS: new(Sec)}
	dear.Overhead = trace.Overhead{BudgetPct: new(1.0), ProbePct: new(1.5), UnsampledPct: new(1.4), PeakProbePct: new(math.NaN())}
	summary := OfManifests(dear, cheap)
	r := FiguresOf(t, summary)
	Want(t, "unmeasured", len(r.Unmeasured), 1)
	Want(t, "kinds of loss", len(r.Losses), 1)
	Want(t, "probe_pct", *r.Overhead.ProbePct, 1.5)
	Want(t, "peak_probe_pct", r.Overhead.PeakProbePct, nil)
	Want(t, "recorder_cpu_ns", *r.Overhead.RecorderCPUNS, Sec)
	WantText(t, summary, "3 events lost", "alone overran the budget", "install one")
}

func TestSuccessNeedsEveryRecordersWordAndFailureOnlyOne(t *testing.T) {
	t.Parallel()
	exited := func(code int) *trace.Exit { return &trace.Exit{Code: &code} }
	for name, c := range map[string]struct {
		exits []*trace.Exit
		want  string
	}{
		"all succeed":            {[]*trace.Exit{exited(0), exited(0)}, "0"},
		"one missed the end":     {[]*trace.Exit{exited(0), nil}, "-"},
		"and the other failed":   {[]*trace.Exit{nil, exited(3)}, "3"},
		"a success comes second": {[]*trace.Exit{exited(3), exited(0)}, "3"},
	} {
		var s summary.Recorders
		for i, exit := range c.exits {
			m := Manifest(fmt.Sprint("node", i))
			m.Exit = exit
			s.Add(m)
		}
		Want(t, name, units.Or(s.Figures().Job.Exit, func(e trace.Exit) string { return fmt.Sprint(*e.Code) }), c.want)
	}
}

func TestTheOrderOfManifestsMakesNoDifference(t *testing.T) {
	t.Parallel()
	var manifests []trace.Manifest
	for n := range 4 {
		m := Manifest(fmt.Sprint("node", n))
		m.Command, m.Exit.Code = []string{fmt.Sprint("train", n)}, new(n)
		m.Sources, m.Context = map[string]string{"gpu": fmt.Sprint(n % 2)}, map[string]string{"git.commit": fmt.Sprint(n)}
		manifests = append(manifests, m)
	}
	want := string(JSONOf(t, OfManifests(manifests...)))
	rapid.Check(t, func(t *rapid.T) {
		Want(t, "the report", string(JSONOf(t, OfManifests(rapid.Permutation(manifests).Draw(t, "order")...))), want)
	})
}
