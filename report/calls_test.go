package report_test

import (
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestExactCalls(t *testing.T) {
	up, down := call("cuMemcpyAsync", 99, 1, 5*us), call("cuMemcpyAsync", 2, 1, ms)
	up.Bytes, up.Direction, up.Failures = new(int64(4096)), new("htod"), 3
	down.Direction = new("dtoh")
	summary := summarise(trace.Rows{Calls: []trace.Call{up, down, call("cuGraphLaunch", 1, 1, us)}})
	calls := figuresOf(t, summary).Calls
	copies := calls[0]
	want(t, "count", copies.Count, 101)
	want(t, "estimated", copies.Estimated, false)
	want(t, "count_low", copies.CountLow, nil)
	want(t, "bytes", *copies.Bytes, 4096)
	want(t, "bytes_partial", copies.BytesPartial, true)
	want(t, "direction", *copies.Direction, "mixed")
	wantNear(t, "p50", *copies.P50NS, 5*us)
	wantNear(t, "p99", *copies.P99NS, ms)
	want(t, "a launch's bytes", calls[1].Bytes, nil)
	wantText(t, summary, "host latencies", "Failed calls: 3 cuMemcpyAsync")
}

func TestSampledCallsAreScaledUp(t *testing.T) {
	sampled := call("cuMemsetD8", 200, 0.01, 5*us)
	sampled.Bytes = new(int64(10))
	rows := trace.Rows{Calls: []trace.Call{call("cuMemsetD8", 1000, 1, ms), sampled}}
	for range 20 {
		rows.Windows = append(rows.Windows, window("cuMemsetD8", 10), window("neverCalled", 0))
	}
	calls := figuresOf(t, summarise(rows)).Calls
	want(t, "functions", len(calls), 1)
	c := calls[0]
	want(t, "count", c.Count, 21_000)
	want(t, "seen", c.Seen, 1200)
	want(t, "estimated", c.Estimated, true)
	want(t, "bytes", *c.Bytes, 1000)
	want(t, "total", c.TotalNS, 1100*ms)
	wantNear(t, "p50", *c.P50NS, 5*us)
	if *c.CountLow < 15_000 || *c.CountLow >= c.Count || *c.CountHigh <= c.Count || *c.CountHigh > 27_000 {
		t.Errorf("the interval is %d to %d", *c.CountLow, *c.CountHigh)
	}
}

func TestEmptyWindowsMakeACountAnEstimate(t *testing.T) {
	rows := trace.Rows{Calls: []trace.Call{call("cuLaunchKernel", 7, 1, us)}, Windows: []trace.Window{window("cuLaunchKernel", 0)}}
	c := figuresOf(t, summarise(rows)).Calls[0]
	want(t, "estimated", c.Estimated, true)
	want(t, "count_low", *c.CountLow, 7)
	if *c.CountHigh < 100 {
		t.Errorf("count_high = %d, though 99%% of the period went unseen", *c.CountHigh)
	}
}

func TestCapturedCallsAreCountedApart(t *testing.T) {
	captured := call("cuLaunchKernel", 500, 1, ms)
	captured.Captured = true
	summary := summarise(trace.Rows{Calls: []trace.Call{captured, call("cuLaunchKernel", 3, 1, us)}})
	c := figuresOf(t, summary).Calls[0]
	want(t, "count", c.Count, 3)
	want(t, "captured", c.Captured, 500)
	want(t, "p99", *c.P99NS, us)
	wantText(t, summary, "counted apart: 500")
}
