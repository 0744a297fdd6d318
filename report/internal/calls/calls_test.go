package calls_test

import (
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestExactCalls(t *testing.T) {
	t.Parallel()
	up, down := Call("cuMemcpyAsync", 99, 1, 5*Us), Call("cuMemcpyAsync", 2, 1, Ms)
	up.Bytes, up.Direction, up.Failures = new(int64(4096)), new("htod"), 3
	down.Direction = new("dtoh")
	summary := Summarise(trace.Rows{Calls: []trace.Call{up, down, Call("cuGraphLaunch", 1, 1, Us)}})
	calls := FiguresOf(t, summary).Calls
	copies := calls[0]
	Want(t, "count", copies.Count, 101)
	Want(t, "estimated", copies.Estimated, false)
	Want(t, "count_low", copies.CountLow, nil)
	Want(t, "bytes", *copies.Bytes, 4096)
	Want(t, "bytes_partial", copies.BytesPartial, true)
	Want(t, "direction", *copies.Direction, "mixed")
	WantNear(t, "p50", *copies.P50NS, 5*Us)
	WantNear(t, "p99", *copies.P99NS, Ms)
	Want(t, "a launch's bytes", calls[1].Bytes, nil)
	WantText(t, summary, "host latencies", "Failed calls: 3 cuMemcpyAsync")
}

func TestSampledCallsAreScaledUp(t *testing.T) {
	t.Parallel()
	sampled := Call("cuMemsetD8", 200, 0.01, 5*Us)
	sampled.Bytes = new(int64(10))
	rows := trace.Rows{Calls: []trace.Call{Call("cuMemsetD8", 1000, 1, Ms), sampled}}
	for range 20 {
		rows.Windows = append(rows.Windows, Window("cuMemsetD8", 10), Window("neverCalled", 0))
	}
	calls := FiguresOf(t, Summarise(rows)).Calls
	Want(t, "functions", len(calls), 1)
	c := calls[0]
	Want(t, "count", c.Count, 21_000)
	Want(t, "seen", c.Seen, 1200)
	Want(t, "estimated", c.Estimated, true)
	Want(t, "bytes", *c.Bytes, 1000)
	Want(t, "total", c.TotalNS, 1100*Ms)
	WantNear(t, "p50", *c.P50NS, 5*Us)
	if *c.CountLow < 15_000 || *c.CountLow >= c.Count || *c.CountHigh <= c.Count || *c.CountHigh > 27_000 {
		t.Errorf("the interval is %d to %d", *c.CountLow, *c.CountHigh)
	}
}

func TestEmptyWindowsMakeACountAnEstimate(t *testing.T) {
	t.Parallel()
	rows := trace.Rows{Calls: []trace.Call{Call("cuLaunchKernel", 7, 1, Us)}, Windows: []trace.Window{Window("cuLaunchKernel", 0)}}
	c := FiguresOf(t, Summarise(rows)).Calls[0]
	Want(t, "estimated", c.Estimated, true)
	Want(t, "count_low", *c.CountLow, 7)
	if *c.CountHigh < 100 {
		t.Errorf("count_high = %d, though 99%% of the period went unseen", *c.CountHigh)
	}
}

func TestCapturedCallsAreCountedApart(t *testing.T) {
	t.Parallel()
	captured := Call("cuLaunchKernel", 500, 1, Ms)
	captured.Captured = true
	summary := Summarise(trace.Rows{Calls: []trace.Call{captured, Call("cuLaunchKernel", 3, 1, Us)}})
	c := FiguresOf(t, summary).Calls[0]
	Want(t, "count", c.Count, 3)
	Want(t, "captured", c.Captured, 500)
	Want(t, "p99", *c.P99NS, Us)
	WantText(t, summary, "counted apart: 500")
}
