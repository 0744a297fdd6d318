package hosts_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestAHealthyNodeTakesALineForEachScope(t *testing.T) {
	t.Parallel()
	summary := Summarise(Watched("node1", "a", 0, 10))
	const wanted = `

Job, whole run: 3.00 of 8 CPUs, run queue 25%, peak RSS 100 MiB, disk 20.0 MiB/s in, 0 out.
Node: load 4.00, CPU 50%, 61°C, 310 W, inlet 24°C; network namespace 2.00 MiB/s in, 1.00 MiB/s out.
RDMA ports, whole run: 1 of 1 active at 400 Gb/s; all jobs 10.0 MiB/s in, 5.00 MiB/s out.

`
	if text := TextOf(t, summary); !strings.Contains(text, wanted) {
		t.Errorf("the text is not as expected:\n%s", text)
	}
}

func TestHostMeansAreSteadyAndTotalsAreNot(t *testing.T) {
	t.Parallel()
	rows := Watched("node1", "a", 0, 30)
	rows.Steps = NewLoop("node1", 0).Train(10*Sec, 5*Sec, 5*Sec).Rows
	for i := range 10 {
		start := &rows.Host[i]
		start.CPUNS, start.RSSBytes, start.CPUTemperatureC, start.NodeMemoryAvailableBytes = new(Sec), new(300*MiB), new(80.0), new(MiB)
		rows.Ports[i].RXBytes, rows.Ports[i].Errors = new(int64(0)), new(int64(1))
	}
	r := FiguresOf(t, Summarise(rows))
	h, p := r.Hosts[0], r.Ports[0]
	Want(t, "windows", fmt.Sprint(h.Window, p.Window), fmt.Sprint(model.Steady, model.Steady))
	Want(t, "means", fmt.Sprint(*h.CPUsUsed, *h.CPUTemperatureC, *h.NodeIOStallPct, *h.ReadCallBytesPerS, *p.RXBytesPerS), fmt.Sprint(3, 61, 10, 30*MiB, 10*MiB))
	Want(t, "totals", fmt.Sprint(*h.CPUNS, *p.RXBytes, *p.Errors), fmt.Sprint(70*Sec, 200*MiB, 10))
	Want(t, "extremes", fmt.Sprint(*h.RSSPeakBytes, *h.CPUTemperaturePeakC, *h.NodeMemoryAvailableMinBytes), fmt.Sprint(300*MiB, 80, MiB))
}

func TestRecordersThatShareANode(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start  int64
		cgroup string
		// Wanted are multiples of what one recorder alone gives.
		jobRate, sharedTotal, cgroupTotal, quota int64
	}{
		"together":                {3 * Ms, "/job", 2, 1, 1, 1},
		"together, a cgroup each": {3 * Ms, "/other", 2, 1, 2, 2},
		"one after the other":     {20 * Sec, "/job", 1, 2, 2, 1},
		"in turn, a cgroup each":  {20 * Sec, "/other", 1, 2, 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			first, second := Watched("node1", "a", 0, 10), Watched("node1", "b", c.start, 10)
			for i := range second.Host {
				a, b := &first.Host[i], &second.Host[i]
				a.CPUCgroup, a.CPUQuota, a.CPUThrottledNS = new("/job"), new(5.0), new(100*Ms)
				b.CPUCgroup, b.CPUQuota, b.CPUThrottledNS, b.MemoryCgroup, b.CPUsAllowed = &c.cgroup, a.CPUQuota, a.CPUThrottledNS, &c.cgroup, new("7-8")
			}
			for _, rows := range []trace.Rows{first, second} {
				rows.Host[9].OOMKills, rows.Ports[9].Errors = new(int64(1)), new(int64(1))
			}
			r := FiguresOf(t, Summarise(first, second))
			h, p := r.Hosts[0], r.Ports[0]
			Want(t, "CPU time", *h.CPUNS, 60*Sec)
			WantNear(t, "CPUs", *h.CPUsUsed, float64(3*c.jobRate))
			Want(t, "RSS", *h.RSSPeakBytes, 100*MiB*c.jobRate)
			Want(t, "allowed", *h.CPUsAllowed, float64(min(9, 5*c.quota)))
			Want(t, "shared rates", fmt.Sprint(*h.Load1, *h.CPUPowerW, *h.NetworkRXBytesPerS, *p.RXBytesPerS), fmt.Sprint(4, 310, 2*MiB, 10*MiB))
			Want(t, "shared totals", fmt.Sprint(*h.NetworkRXBytes, *p.RXBytes, *p.Errors), fmt.Sprint(20*MiB*c.sharedTotal, 100*MiB*c.sharedTotal, c.sharedTotal))
			Want(t, "cgroups", fmt.Sprint(*h.OOMKills, *h.CPUThrottledNS), fmt.Sprint(c.cgroupTotal, Sec*c.cgroupTotal))
		})
	}
}

func TestACopyOfARecordersHostRowsCountsOnce(t *testing.T) {
	t.Parallel()
	write := func(dir, host string) string {
		m := Manifest(host)
		rows := Watched(host, m.Recorder, 0, 10)
		WriteTable(t, dir, "host", m.Recorder, rows.Host)
		WriteTable(t, dir, "ports", m.Recorder, rows.Ports)
		return Record(t, dir, m, trace.Rows{})
	}
	r := FiguresOf(t, Load(t, write(t.TempDir(), "node1"), write(write(t.TempDir(), "node1"), "node2"), write(write(t.TempDir(), "node1"), "node3")))
	Want(t, "totals", fmt.Sprint(len(r.Hosts), *r.Hosts[0].CPUNS, *r.Ports[0].RXBytes), fmt.Sprint(3, 30*Sec, 100*MiB))
}

func TestTheOrderOfHostRowsMakesNoDifference(t *testing.T) {
	t.Parallel()
	rows, second, random := Watched("node1", "a", 0, 700), Watched("node1", "b", 100*Sec+Sec/3, 900), rand.New(rand.NewPCG(1, 2))
	rows.Host, rows.Ports = append(rows.Host, second.Host...), append(rows.Ports, second.Ports...)
	rows.Steps = NewLoop("node1", 0).Train(200*Sec, 300*Sec, 300*Sec).Rows
	for i := range rows.Host {
		rows.Host[i].CPUNS, rows.Host[i].Load1, rows.Ports[i].RXBytes = new(random.Int64N(Sec)), new(random.Float64()), new(random.Int64N(MiB))
		rows.Ports[i].State = new([]string{"ACTIVE", "INIT", "DOWN"}[random.IntN(3)])
	}
	inOrder := string(JSONOf(t, Summarise(rows)))
	random.Shuffle(len(rows.Host), func(i, j int) {
		rows.Host[i], rows.Host[j], rows.Ports[i], rows.Ports[j] = rows.Host[j], rows.Host[i], rows.Ports[j], rows.Ports[i]
	})
	Want(t, "report", string(JSONOf(t, Summarise(rows))), inOrder)
}

func TestTroubleOnAnyNodeIsNamed(t *testing.T) {
	t.Parallel()
	nodes := []trace.Rows{Watched("node0", "a", 0, 4), Watched("node1", "a", 0, 4), Watched("node2", "a", 0, 4)}
	nodes[1].Host[0].RunQueueWaitNS = new(9 * Sec)
	nodes[0].Host[3].OOMKills, nodes[2].Host[3].OOMKills = new(int64(1)), new(int64(2))
	nodes[0].Host[1].CPUQuota, nodes[0].Host[1].CPUThrottledNS = new(2.5), new(600*Ms)
	nodes[1].Ports[1].Errors, nodes[1].Ports[1].RateGbps = new(int64(12)), new(200.0)
	nodes[2].Ports[3].State, nodes[2].Ports[3].LinkDowns = new("DOWN"), new(int64(1))
	nodes[0].Ports = append(nodes[0].Ports, trace.Port{Origin: nodes[0].Ports[0].Origin, Time: At(Sec), Device: "mlx5_9", Port: 1, State: new("DOWN")})
	WantText(t, Summarise(nodes...),
		"Of 3 nodes, node1 waited most for a CPU", "run queue 50%", "2 of 4 active at 200-400 Gb/s",
		"CPU throttling on node0: the job's cgroup, with a quota of 2.5 CPUs, was held back for 600 ms.",
		"Out of memory on node2 (and on 1 more node): the kernel killed 2 processes in the job's cgroup, whose limit is 512 MiB.",
		"Port node1 mlx5_0/1 had 12 errors.", "Port node2 mlx5_0/1 ended DOWN, lost its link 1 time.", "not active in any sample: node0 mlx5_9/1.")
}

func TestHostFiguresThatNobodyMeasuredAreNull(t *testing.T) {
	t.Parallel()
	origin := Process("node1", 0).Origin
	summary := Summarise(trace.Rows{Host: []trace.Host{{Origin: origin, Time: At(Sec), IntervalNS: Sec}}, Ports: []trace.Port{{Origin: origin, Time: At(Sec), IntervalNS: Sec}}})
	r := FiguresOf(t, summary)
	Want(t, "the host is all null", reflect.DeepEqual(r.Hosts[0], model.Host{Host: "node1", Window: model.WholeRun}), true)
	Want(t, "port", r.Ports[0], model.Port{Host: "node1", Window: model.WholeRun})
	WantText(t, summary, "- CPUs, run queue -, peak RSS -, disk - in, - out. Node: load -, CPU -; network namespace - in, - out.")
}
