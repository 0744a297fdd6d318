package report_test

import (
	"math"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func ofManifests(manifests ...trace.Manifest) *report.Summary {
	summary := report.New()
	for _, m := range manifests {
		summary.AddManifest(m)
	}
	return summary
}

func TestCompleteNeedsEveryRecorderClosed(t *testing.T) {
	running := manifest("node2")
	running.Closed, running.Exit = false, nil
	summary := ofManifests(manifest("node1"), running)
	want(t, "complete", figuresOf(t, summary).Complete, false)
	wantText(t, summary, "incomplete: 1 of 2 recorders", "node2", "end was not seen")

	summary.AddManifest(manifest("node2"))
	r := figuresOf(t, summary)
	want(t, "complete after an update", r.Complete, true)
	want(t, "recorders", len(r.Recorders), 2)
	want(t, "CPU", r.Job.Exit.CPUNS, 190*s)

	want(t, "complete with no manifest", figuresOf(t, report.New()).Complete, false)
}

func TestOneFailureIsTheJobs(t *testing.T) {
	killed := manifest("node2")
	killed.Exit = &trace.Exit{Signal: new("SIGKILL")}
	wantText(t, ofManifests(manifest("node1"), killed, manifest("node3")), "Killed by SIGKILL", "on 3 hosts")
}

func TestGapsAndCostsCombine(t *testing.T) {
	cheap, dear := manifest("node1"), manifest("node2")
	noDriver := trace.Unmeasured{What: "GPUs", Why: "no driver", Remedy: "install one"}
	cheap.Unmeasured, dear.Unmeasured = []trace.Unmeasured{noDriver}, []trace.Unmeasured{noDriver}
	cheap.Losses, dear.Losses = map[string]int64{"events_lost": 1, "calls_lost": 0}, map[string]int64{"events_lost": 2}
	cheap.Overhead = trace.Overhead{BudgetPct: new(1.0), ProbePct: new(0.1), UnsampledPct: new(0.1), RecorderCPUNS: new(s)}
	dear.Overhead = trace.Overhead{BudgetPct: new(1.0), ProbePct: new(1.5), UnsampledPct: new(1.4), PeakProbePct: new(math.NaN())}
	summary := ofManifests(dear, cheap)
	r := figuresOf(t, summary)
	want(t, "unmeasured", len(r.Unmeasured), 1)
	want(t, "kinds of loss", len(r.Losses), 1)
	want(t, "probe_pct", *r.Overhead.ProbePct, 1.5)
	want(t, "peak_probe_pct", r.Overhead.PeakProbePct, nil)
	want(t, "recorder_cpu_ns", *r.Overhead.RecorderCPUNS, s)
	wantText(t, summary, "3 events lost", "alone overran the budget", "install one")
}
