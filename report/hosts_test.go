package report_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/olekukonko/tablewriter/pkg/twwidth"
	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const mib = int64(1 << 20)

// hostSecond is the second of a healthy job that ends at end.
func hostSecond(host, recorder string, end int64) trace.Host {
	return trace.Host{
		Origin: process(host, 0).Origin, Time: at(end), IntervalNS: s, Recorder: recorder,
		CPUNS: new(3 * s), RunQueueWaitNS: new(s), CPUsAllowed: new("0-7"), RSSBytes: new(100 * mib),
		DiskReadBytes: new(20 * mib), DiskWriteBytes: new(int64(0)), ReadCallBytes: new(30 * mib),
		NetworkNamespace: new(int64(1)), NetworkRXBytes: new(2 * mib), NetworkTXBytes: new(mib),
		MemoryCgroup: new("/job"), MemoryLimitBytes: new(512 * mib), OOMKills: new(int64(0)),
		Load1: new(4.0), NodeCPUPct: new(50.0), NodeIOStallNS: new(100 * ms), NodeMemoryAvailableBytes: new(900 * mib),
		CPUTemperatureC: new(61.0), CPUPowerW: new(310.0), InletTemperatureC: new(24.0),
	}
}

func portSecond(host, recorder, device string, end int64) trace.Port {
	return trace.Port{
		Origin: process(host, 0).Origin, Time: at(end), IntervalNS: s, Recorder: recorder, Device: device, Port: 1,
		LinkLayer: new("InfiniBand"), State: new("ACTIVE"), RateGbps: new(400.0),
		RXBytes: new(10 * mib), TXBytes: new(5 * mib), Errors: new(int64(0)), LinkDowns: new(int64(0)),
	}
}

// watched is what a recorder sees of a node with one port, for some seconds from a time.
func watched(host, recorder string, from, seconds int64) (rows trace.Rows) {
	for end := from + s; end <= from+seconds*s; end += s {
		rows.Host = append(rows.Host, hostSecond(host, recorder, end))
		rows.Ports = append(rows.Ports, portSecond(host, recorder, "mlx5_0", end))
	}
	return rows
}

func TestAHealthyNodeTakesALineForEachScope(t *testing.T) {
	summary := summarise(watched("node1", "a", 0, 10))
	const wanted = `

Job, whole run: 3.00 of 8 CPUs, run queue 25%, peak RSS 100 MiB, disk 20.0 MiB/s in, 0 out.
Node: load 4.00, CPU 50%, 61°C, 310 W, inlet 24°C; network namespace 2.00 MiB/s in, 1.00 MiB/s out.
RDMA ports, whole run: 1 of 1 active at 400 Gb/s; all jobs 10.0 MiB/s in, 5.00 MiB/s out.

`
	if text := textOf(t, summary); !strings.Contains(text, wanted) {
		t.Errorf("the text is not as expected:\n%s", text)
	}
}

func TestHostMeansAreSteadyAndTotalsAreNot(t *testing.T) {
	rows := watched("node1", "a", 0, 30)
	rows.Steps = newLoop("node1", 0).train(10*s, 5*s, 5*s).rows
	for i := range 10 {
		start := &rows.Host[i]
		start.CPUNS, start.RSSBytes, start.CPUTemperatureC, start.NodeMemoryAvailableBytes = new(s), new(300*mib), new(80.0), new(mib)
		rows.Ports[i].RXBytes, rows.Ports[i].Errors = new(int64(0)), new(int64(1))
	}
	r := figuresOf(t, summarise(rows))
	h, p := r.Hosts[0], r.Ports[0]
	want(t, "windows", fmt.Sprint(h.Window, p.Window), fmt.Sprint(model.Steady, model.Steady))
	want(t, "means", fmt.Sprint(*h.CPUsUsed, *h.CPUTemperatureC, *h.NodeIOStallPct, *h.ReadCallBytesPerS, *p.RXBytesPerS), fmt.Sprint(3, 61, 10, 30*mib, 10*mib))
	want(t, "totals", fmt.Sprint(*h.CPUNS, *p.RXBytes, *p.Errors), fmt.Sprint(70*s, 200*mib, 10))
	want(t, "extremes", fmt.Sprint(*h.RSSPeakBytes, *h.CPUTemperaturePeakC, *h.NodeMemoryAvailableMinBytes), fmt.Sprint(300*mib, 80, mib))
}

func TestRecordersThatShareANode(t *testing.T) {
	for name, c := range map[string]struct {
		start  int64
		cgroup string
		// Wanted are multiples of what one recorder alone gives.
		jobRate, sharedTotal, cgroupTotal, quota int64
	}{
		"together":                {3 * ms, "/job", 2, 1, 1, 1},
		"together, a cgroup each": {3 * ms, "/other", 2, 1, 2, 2},
		"one after the other":     {20 * s, "/job", 1, 2, 2, 1},
		"in turn, a cgroup each":  {20 * s, "/other", 1, 2, 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			first, second := watched("node1", "a", 0, 10), watched("node1", "b", c.start, 10)
			for i := range second.Host {
				a, b := &first.Host[i], &second.Host[i]
				a.CPUCgroup, a.CPUQuota, a.CPUThrottledNS = new("/job"), new(5.0), new(100*ms)
				b.CPUCgroup, b.CPUQuota, b.CPUThrottledNS, b.MemoryCgroup, b.CPUsAllowed = &c.cgroup, a.CPUQuota, a.CPUThrottledNS, &c.cgroup, new("7-8")
			}
			for _, rows := range []trace.Rows{first, second} {
				rows.Host[9].OOMKills, rows.Ports[9].Errors = new(int64(1)), new(int64(1))
			}
			r := figuresOf(t, summarise(first, second))
			h, p := r.Hosts[0], r.Ports[0]
			want(t, "CPU time", *h.CPUNS, 60*s)
			wantNear(t, "CPUs", *h.CPUsUsed, float64(3*c.jobRate))
			want(t, "RSS", *h.RSSPeakBytes, 100*mib*c.jobRate)
			want(t, "allowed", *h.CPUsAllowed, float64(min(9, 5*c.quota)))
			want(t, "shared rates", fmt.Sprint(*h.Load1, *h.CPUPowerW, *h.NetworkRXBytesPerS, *p.RXBytesPerS), fmt.Sprint(4, 310, 2*mib, 10*mib))
			want(t, "shared totals", fmt.Sprint(*h.NetworkRXBytes, *p.RXBytes, *p.Errors), fmt.Sprint(20*mib*c.sharedTotal, 100*mib*c.sharedTotal, c.sharedTotal))
			want(t, "cgroups", fmt.Sprint(*h.OOMKills, *h.CPUThrottledNS), fmt.Sprint(c.cgroupTotal, s*c.cgroupTotal))
		})
	}
}

func TestACopyOfARecordersHostRowsCountsOnce(t *testing.T) {
	write := func(dir, host string) string {
		m := manifest(host)
		rows := watched(host, m.Recorder, 0, 10)
		writeTable(t, dir, "host", m.Recorder, rows.Host)
		writeTable(t, dir, "ports", m.Recorder, rows.Ports)
		return record(t, dir, m, trace.Rows{})
	}
	r := figuresOf(t, load(t, write(t.TempDir(), "node1"), write(write(t.TempDir(), "node1"), "node2"), write(write(t.TempDir(), "node1"), "node3")))
	want(t, "totals", fmt.Sprint(len(r.Hosts), *r.Hosts[0].CPUNS, *r.Ports[0].RXBytes), fmt.Sprint(3, 30*s, 100*mib))
}

func TestTheOrderOfHostRowsMakesNoDifference(t *testing.T) {
	rows, second, random := watched("node1", "a", 0, 700), watched("node1", "b", 100*s+s/3, 900), rand.New(rand.NewPCG(1, 2))
	rows.Host, rows.Ports = append(rows.Host, second.Host...), append(rows.Ports, second.Ports...)
	rows.Steps = newLoop("node1", 0).train(200*s, 300*s, 300*s).rows
	for i := range rows.Host {
		rows.Host[i].CPUNS, rows.Host[i].Load1, rows.Ports[i].RXBytes = new(random.Int64N(s)), new(random.Float64()), new(random.Int64N(mib))
		rows.Ports[i].State = new([]string{"ACTIVE", "INIT", "DOWN"}[random.IntN(3)])
	}
	inOrder := string(jsonOf(t, summarise(rows)))
	random.Shuffle(len(rows.Host), func(i, j int) {
		rows.Host[i], rows.Host[j], rows.Ports[i], rows.Ports[j] = rows.Host[j], rows.Host[i], rows.Ports[j], rows.Ports[i]
	})
	want(t, "report", string(jsonOf(t, summarise(rows))), inOrder)
}

func TestTroubleOnAnyNodeIsNamed(t *testing.T) {
	nodes := []trace.Rows{watched("node0", "a", 0, 4), watched("node1", "a", 0, 4), watched("node2", "a", 0, 4)}
	nodes[1].Host[0].RunQueueWaitNS = new(9 * s)
	nodes[0].Host[3].OOMKills, nodes[2].Host[3].OOMKills = new(int64(1)), new(int64(2))
	nodes[0].Host[1].CPUQuota, nodes[0].Host[1].CPUThrottledNS = new(2.5), new(600*ms)
	nodes[1].Ports[1].Errors, nodes[1].Ports[1].RateGbps = new(int64(12)), new(200.0)
	nodes[2].Ports[3].State, nodes[2].Ports[3].LinkDowns = new("DOWN"), new(int64(1))
	nodes[0].Ports = append(nodes[0].Ports, trace.Port{Origin: nodes[0].Ports[0].Origin, Time: at(s), Device: "mlx5_9", Port: 1, State: new("DOWN")})
	wantText(t, summarise(nodes...),
		"Of 3 nodes, node1 waited most for a CPU", "run queue 50%", "2 of 4 active at 200-400 Gb/s",
		"CPU throttling on node0: the job's cgroup, with a quota of 2.5 CPUs, was held back for 600 ms.",
		"Out of memory on node2 (and on 1 more node): the kernel killed 2 processes in the job's cgroup, whose limit is 512 MiB.",
		"Port node1 mlx5_0/1 had 12 errors.", "Port node2 mlx5_0/1 ended DOWN, lost its link 1 time.", "not active in any sample: node0 mlx5_9/1.")
}

func TestHostFiguresThatNobodyMeasuredAreNull(t *testing.T) {
	origin := process("node1", 0).Origin
	summary := summarise(trace.Rows{Host: []trace.Host{{Origin: origin, Time: at(s), IntervalNS: s}}, Ports: []trace.Port{{Origin: origin, Time: at(s), IntervalNS: s}}})
	r := figuresOf(t, summary)
	want(t, "the host is all null", reflect.DeepEqual(r.Hosts[0], model.Host{Host: "node1", Window: model.WholeRun}), true)
	want(t, "port", r.Ports[0], model.Port{Host: "node1", Window: model.WholeRun})
	wantText(t, summary, "- CPUs, run queue -, peak RSS -, disk - in, - out. Node: load -, CPU -; network namespace - in, - out.")
}

func TestAnyHostRowsPrint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func() *string { return new(awkwardText.Draw(t, "text")) }
		number := func() *int64 { return new(rapid.Int64().Draw(t, "number")) }
		float := func() *float64 { return new(awkwardFloat.Draw(t, "float")) }
		summary, host := summarise(), *text()
		for range 2 {
			h, p := hostSecond(host, *text(), *number()), portSecond(host, *text(), *text(), *number())
			h.IntervalNS, h.CPUNS, h.RunQueueWaitNS, h.RSSBytes, h.OOMKills, h.CPUThrottledNS = *number(), number(), number(), number(), number(), number()
			h.CPUsAllowed, h.CPUCgroup, h.CPUQuota, h.Load1, h.CPUTemperatureC = text(), text(), float(), float(), float()
			p.IntervalNS, p.State, p.RateGbps, p.RXBytes, p.Errors = *number(), text(), float(), number(), number()
			summary.Add(trace.Rows{Host: []trace.Host{h}, Ports: []trace.Port{p}})
		}
		jsonOf(t, summary)
		for line := range strings.SplitSeq(textOf(t, summary), "\n") {
			if twwidth.Width(line) > 100 || strings.Contains(line, "\x1b") {
				t.Fatalf("not fit to print: %q", line)
			}
		}
	})
}

func TestMemoryIsFlatOverADayOfHostRows(t *testing.T) {
	summary, before := report.New(), liveHeap()
	for second := range int64(86_400) {
		summary.Add(watched("node1", "a", second*s, 1))
	}
	if grown := liveHeap() - before; grown > 1<<20 {
		t.Errorf("the summary takes %d bytes", grown)
	}
	want(t, "CPU time", *figuresOf(t, summary).Hosts[0].CPUNS, 3*86_400*s)
}
