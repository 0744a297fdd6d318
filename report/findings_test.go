package report_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// planted is 200 steps of about 100 ms on a healthy card, but for what is set.
type planted struct {
	step            func(row *trace.Step)
	card            func(second int64, g *trace.GPU)
	node            func(second int64, h *trace.Host)
	launches, syncs int64
	// evalBatches follow every 50th step, by default.
	evalEvery   int64
	evalBatches int
	noCard      bool
	context     map[string]string
}

func (p planted) summary() *report.Summary {
	var rows trace.Rows
	l, random := newLoop("node1", 0), rand.New(rand.NewPCG(1, 2))
	for step := range int64(200) {
		phases := trace.Step{Step: step, DataNS: new(ms), ForwardNS: new(20*ms + random.Int64N(4*ms)), BackwardNS: new(30 * ms), GPUWaitNS: new(47 * ms), Synchronized: new(true)}
		if p.step != nil {
			p.step(&phases)
		}
		for _, phase := range phases.Phases() {
			phases.DurationNS += ptr.Deref(phase.NS, 0)
		}
		row := l.add(trace.Train, phases.DurationNS)
		phases.Process, phases.Kind, phases.Start = row.Process, row.Kind, row.Start
		if *row = phases; row.CheckpointNS != nil {
			rows.Spans = append(rows.Spans, trace.Span{Process: l.id, Start: row.Start, DurationNS: *row.CheckpointNS, Kind: trace.CheckpointSpan, Step: new(step)})
		}
		for api, n := range map[string]int64{"launch": cmp.Or(p.launches, 500), "sync": cmp.Or(p.syncs, 1)} {
			c := call(api, n, 1, 5*us)
			c.Kind, c.StepKind, c.Step = api, new(trace.Train), new(step)
			rows.Calls = append(rows.Calls, c)
		}
		for i := 0; i < p.evalBatches && (step+1)%cmp.Or(p.evalEvery, 50) == 0; i++ {
			l.add(trace.Eval, 50*ms).Synchronized = new(true)
		}
	}
	for second := int64(1); second*s < l.now; second++ {
		g := healthySample("GPU-a", second*s)
		h := trace.Host{Origin: g.Origin, Time: g.Time, IntervalNS: s, CPUNS: new(2 * s), RunQueueWaitNS: new(ms), CPUsAllowed: new("0-7"), RSSBytes: new(int64(4 << 30))}
		if p.card != nil {
			p.card(second, &g)
		}
		if p.node != nil {
			p.node(second, &h)
		}
		if rows.Host = append(rows.Host, h); !p.noCard {
			rows.GPU = append(rows.GPU, g)
		}
	}
	rows.Steps = l.rows
	summary := summarise(rows)
	if p.context != nil {
		m := manifest("node1")
		m.Context = p.context
		summary.AddManifest(m)
	}
	return summary
}

func busy(pct float64) func(int64, *trace.GPU) {
	return func(_ int64, g *trace.GPU) { g.BusyPct, g.SMActivePct = &pct, new(0.75*pct) }
}

func starved(row *trace.Step) { row.DataNS = new(100 * ms) }

func slowAtEpochs(ns int64) func(*trace.Step) {
	return func(row *trace.Step) {
		if row.StartsEpoch = new(row.Step%20 == 0); *row.StartsEpoch {
			*row.DataNS += ns
		}
	}
}

func stalling(steps ...int64) func(*trace.Step) {
	return func(row *trace.Step) {
		if slices.Contains(steps, row.Step) {
			*row.DataNS += 9 * s
		}
	}
}

// burstsNearTheLimit slows every eighth step, and four of those are just long enough to be stalls.
func burstsNearTheLimit(row *trace.Step) {
	switch {
	case row.Step%48 == 47:
		*row.DataNS += 450 * ms
	case row.Step%8 == 7:
		*row.DataNS += 350 * ms
	}
}

// sweeping has five models, each slower than the last.
func sweeping(row *trace.Step) {
	row.Stretch = new(int32(row.Step / 40))
	*row.BackwardNS += row.Step / 40 * 10 * ms
}

func queueing(usedNS int64) func(int64, *trace.Host) {
	return func(_ int64, h *trace.Host) { h.CPUNS, h.RunQueueWaitNS = &usedNS, new(4*usedNS) }
}

func loader(workers, persistent string) map[string]string {
	return map[string]string{"loader.num_workers": workers, "loader.persistent_workers": persistent}
}

func neverWaits(row *trace.Step) { row.GPUWaitNS = new(100 * us) }

func saving(every, ns int64) func(*trace.Step) {
	return func(row *trace.Step) {
		if row.Step%every == every-1 {
			row.CheckpointNS = &ns
		}
	}
}

func heldBy(reason string, mhz float64) func(int64, *trace.GPU) {
	return func(second int64, g *trace.GPU) {
		if second > 1 {
			g.ThrottleReasons, g.SMClockMHz = &reason, &mhz
		}
	}
}

func TestEachFindingFiresOnItsCauseAlone(t *testing.T) {
	for name, c := range map[string]struct {
		planted
		ids, says string
	}{
		"healthy":               {planted{}, "", ""},
		"healthy, with no card": {planted{noCard: true}, "", ""},

		"few workers":               {planted{step: starved, card: busy(48)}, "input_bound", "too few or wait on the network"},
		"few workers, with no card": {planted{step: starved, noCard: true}, "input_bound", "a card may be running"},
		"workers that queue":        {planted{step: starved, card: busy(48), node: func(_ int64, h *trace.Host) { h.RunQueueWaitNS = new(3 * s) }}, "input_bound", "lack CPU"},
		"a slow disk": {planted{step: starved, card: busy(48), node: func(_ int64, h *trace.Host) {
			h.NodeIOStallNS, h.DiskReadBytes = new(s/2), new(int64(9<<20))
		}}, "input_bound", "wait on I/O"},
		"a node that others fill": {planted{step: starved, card: busy(48), node: func(_ int64, h *trace.Host) {
			h.CPUNS, h.RunQueueWaitNS, h.NodeCPUPct = new(s/4), new(s/4), new(100.0)
		}}, "input_bound", "other work"},
		"a job that hardly runs": {planted{step: starved, card: busy(48), node: func(_ int64, h *trace.Host) {
			h.CPUNS, h.RunQueueWaitNS = new(s/4), new(s/4)
		}}, "input_bound", "CPUs are free"},
		"data wait behind a busy card": {planted{step: starved}, "", ""},

		"launch-bound":                {planted{step: neverWaits, card: busy(35)}, "launch_bound", "500 launches"},
		"back-pressure":               {planted{step: neverWaits}, "", ""},
		"a slow host, few launches":   {planted{step: neverWaits, card: busy(35), launches: 5}, "host_bound", "backward"},
		"many synchronizes":           {planted{syncs: 60, card: busy(70)}, "too_many_syncs", "60 synchronizes"},
		"many that cost nothing":      {planted{syncs: 60}, "", ""},
		"communication":               {planted{step: func(row *trace.Step) { row.CommNS = new(80 * ms) }, noCard: true}, "comm_bound", "80.0 ms"},
		"little work":                 {planted{card: func(_ int64, g *trace.GPU) { g.SMActivePct = new(20.0) }}, "low_work", "92% busy"},
		"too hot":                     {planted{card: heldBy("sw_thermal", 1500)}, "throttled", "1500 MHz, against a highest clock of 1980"},
		"at its power cap, by design": {planted{card: heldBy("power_cap", 1650)}, "", ""},
		"at a low power cap":          {planted{card: heldBy("power_cap", 900)}, "throttled", "power limit"},
		"an idle card":                {planted{card: busy(0)}, "idle_gpu", "moved to the card"},

		"frequent saves":   {planted{step: saving(20, s)}, "checkpoint_stalls", "10 saves"},
		"rare saves":       {planted{step: saving(90, s/2)}, "", ""},
		"one long save":    {planted{step: saving(150, 9*s)}, "", ""},
		"long evaluations": {planted{evalBatches: 80}, "eval_stalls", "320 batches"},
		"one at the end":   {planted{evalBatches: 400, evalEvery: 200}, "", ""},
		"short ones":       {planted{evalBatches: 5}, "", ""},

		"drift":               {planted{step: func(row *trace.Step) { *row.BackwardNS += row.Step * ms / 5 }}, "drift", "backward grows"},
		"one jump":            {planted{step: func(row *trace.Step) { *row.BackwardNS += row.Step / 100 * 40 * ms }}, "slowdown", "at step 100"},
		"a leak on the host":  {planted{node: func(second int64, h *trace.Host) { *h.RSSBytes += second << 26 }}, "memory_growth", "memory on node1"},
		"a leak on the card":  {planted{card: func(second int64, g *trace.GPU) { g.MemoryUsedBytes = new(40<<30 + second<<28) }}, "memory_growth", "reaches its 80.0 GiB"},
		"a cache that filled": {planted{node: func(second int64, h *trace.Host) { *h.RSSBytes += min(second, 8) << 28 }}, "", ""},

		"a jump that ends":                 {planted{step: func(row *trace.Step) { *row.BackwardNS += row.Step / 50 % 3 % 2 * 40 * ms }}, "", ""},
		"a quick spell":                    {planted{step: func(row *trace.Step) { *row.BackwardNS += (1 - row.Step/70%2) * 60 * ms }}, "", ""},
		"a fall":                           {planted{step: func(row *trace.Step) { *row.BackwardNS += (199 - row.Step) / 100 * 40 * ms }}, "", ""},
		"a sawtooth":                       {planted{step: func(row *trace.Step) { *row.BackwardNS += row.Step % 40 * 2 * ms }}, "sawtooth", "about 40 steps"},
		"a sweep":                          {planted{step: sweeping}, "", ""},
		"one that eBPF alone saw":          {planted{step: func(row *trace.Step) { sweeping(row); row.Stretch = nil }}, "", ""},
		"one stall":                        {planted{step: stalling(70), noCard: true}, "stall", "in data, at step 70"},
		"two stalls":                       {planted{step: stalling(70, 130), noCard: true}, "stall", "70, 130"},
		"four stalls":                      {planted{step: stalling(15, 70, 99, 130), noCard: true}, "stall", "4 stalls"},
		"stalls that keep time":            {planted{step: stalling(50, 100, 150), noCard: true}, "stall", "every 50 steps"},
		"a stall at one epoch":             {planted{step: func(row *trace.Step) { slowAtEpochs(0)(row); stalling(40)(row) }, noCard: true}, "stall", "step 40"},
		"waits in bursts":                  {planted{step: func(row *trace.Step) { *row.DataNS += row.Step % 8 / 7 * s }, noCard: true}, "input_bound", "in bursts"},
		"bursts of about a stall's length": {planted{step: burstsNearTheLimit, noCard: true}, "input_bound", "costs 47.0 ms"},
		"one stall among bursts":           {planted{step: func(row *trace.Step) { burstsNearTheLimit(row); stalling(70)(row) }, noCard: true}, "input_bound stall", "in bursts"},
		"a stall in warm-up":               {planted{step: stalling(0), noCard: true}, "", ""},
		"workers that restart":             {planted{step: slowAtEpochs(s), noCard: true, context: loader("2", "false")}, "epoch_stalls", "Give the DataLoader persistent_workers"},
		"workers that persist":             {planted{step: slowAtEpochs(s), noCard: true, context: loader("2", "true")}, "epoch_stalls", "sampler"},
		"an unknown loader":                {planted{step: slowAtEpochs(s), noCard: true}, "epoch_stalls", "If the DataLoader has workers"},
		"epochs that start well":           {planted{step: slowAtEpochs(20 * ms), noCard: true}, "", ""},
		"no workers":                       {planted{step: starved, card: busy(48), context: loader("0", "false")}, "input_bound", "has no workers"},
		"too many threads":                 {planted{node: queueing(8 * s), noCard: true}, "cpu_starved", "OMP_NUM_THREADS"},
		"too many threads, and others":     {planted{node: queueing(4 * s), noCard: true}, "cpu_starved", "rest of those CPUs. The job has more threads"},
		"a crowded node":                   {planted{node: queueing(s), noCard: true}, "cpu_starved", "rest of those CPUs. See what else"},
		"queueing behind a busy card":      {planted{node: queueing(8 * s)}, "", ""},

		"the costlier comes first": {planted{step: saving(20, s/2), evalBatches: 100}, "eval_stalls checkpoint_stalls", ""},
		"whichever it is":          {planted{step: saving(20, 3*s), evalBatches: 160}, "checkpoint_stalls eval_stalls", ""},
	} {
		var ids, said []string
		for _, f := range figuresOf(t, c.summary()).Findings {
			if ids, said = append(ids, f.ID), append(said, f.Summary, f.Evidence, f.Advice); f.Evidence == "" || f.Advice == "" {
				t.Errorf("%s: %+v", name, f)
			}
		}
		if strings.Join(ids, " ") != c.ids || !strings.Contains(strings.Join(said, " "), c.says) {
			t.Errorf("%s: got %q, want %q with %q: %q", name, ids, c.ids, c.says, said)
		}
	}
}

func TestInputCostsOnlyTheTimeThatTheCardIsIdle(t *testing.T) {
	found := figuresOf(t, planted{step: starved, card: busy(75)}.summary()).Findings[0]
	wantNear(t, "a step's cost", *found.StepCostNS, 199*ms/4)
}

func TestTheTailIsExplained(t *testing.T) {
	slowAt := func(steps ...int64) func(*trace.Step) {
		return func(row *trace.Step) {
			for i, step := range steps {
				if row.Step == step {
					*row.DataNS += 300*ms + int64(i)*10*ms
				}
			}
		}
	}
	for says, p := range map[string]planted{
		"steps 160, 190, where data grew by 345 ms. That recurs every 30 steps, as at the start of each epoch.": {step: slowAt(40, 70, 100, 130, 160, 190)},
		"where checkpoint grew by 500 ms. That recurs every 40 steps, at each checkpoint.":                      {step: saving(40, s/2)},
		"That recurs every 50 steps, after each evaluation.":                                                    {step: slowAt(50, 100, 150), evalBatches: 1},
		"The tail is steps 46, 171, where data grew by 315 ms. Calls":                                           {step: slowAt(11, 46, 171)},
	} {
		wantText(t, p.summary(), says)
	}
	if text := textOf(t, planted{}.summary()); strings.Contains(text, "tail") || strings.Contains(text, "Too few") {
		t.Errorf("a healthy run's report is\n%s", text)
	}
	wantText(t, ofLoops(newLoop("node1", 0).train(times(40, ms)...)), "Too few steps for p99: with 39, under 100")
}

func TestASlowStepIsPutDownToTheRankThatWasLate(t *testing.T) {
	tail := figuresOf(t, summarise(lockStep(20, func(rank int32, row *trace.Step) {
		if healthy(rank, row); row.Step == 7 {
			row.DurationNS += s + int64(rank)
			if rank == 1 {
				row.DataNS = new(*row.DataNS + s)
			} else {
				row.GPUWaitNS = new(*row.GPUWaitNS + s)
			}
		}
	}))).Steps.Tail
	want(t, "the slowest", fmt.Sprint(tail.Steps[0].Step, " ", *tail.Steps[0].Rank, " ", tail.Steps[0].Phase), "7 1 data")
}

func TestTimeAndGPUHoursAddUp(t *testing.T) {
	var rows trace.Rows
	for rank := range int32(2) {
		l := newLoop("node1", rank)
		l.now = 10 * s
		l.train(5 * s).train(times(30, s)...)
		l.add(trace.Eval, 6*s)
		l.add(trace.Train, 3*s).CheckpointNS = new(2 * s)
		rows.Steps, rows.GPU = append(rows.Steps, l.rows...), append(rows.GPU, sample("node1", fmt.Sprint("GPU-", rank), s, 90))
		rows.Spans = append(rows.Spans, trace.Span{Process: l.id, Start: at(l.now), DurationNS: s, Kind: trace.CheckpointSpan})
	}
	spent := figuresOf(t, summarise(rows)).Time
	for use, seconds := range map[string]int64{"startup": 10, "warmup": 5, "training": 31, "evaluation": 6, "checkpoint": 3, "other": 5} {
		want(t, use, spent.Uses[use].WallNS, seconds*s)
		wantNear(t, use+" GPU-hours", *spent.Uses[use].GPUHours, 2*float64(seconds)/3600)
	}
	want(t, "wall time", spent.WallNS, 60*s)
	if idle := figuresOf(t, summarise()).Time; len(idle.Uses) != 1 || idle.GPUHours != nil {
		t.Errorf("with no rows and no card, time is %+v", idle)
	}
}

func TestThroughput(t *testing.T) {
	named := func(name string) *report.Summary {
		summary := planted{card: func(_ int64, g *trace.GPU) { g.Name = &name }}.summary()
		summary.SetWorkload(trace.Workload{TokensPerStep: new(8000.0), FLOPsPerStep: new(30e12)})
		return summary
	}
	for name, tflops := range map[string]float64{"NVIDIA H100 80GB HBM3": 989, "NVIDIA H100 PCIe": 756, "NVIDIA A100-SXM4-80GB": 312, "NVIDIA L40S": 362} {
		got := figuresOf(t, named(name)).Throughput
		wantNear(t, "tokens a second", *got.TokensPerS, 80_000)
		wantNear(t, "MFU of "+name, *got.MFUPct, 100*300/tflops)
	}
	unknown := named("NVIDIA L40")
	wantText(t, unknown, "k tokens/s, 300T FLOP/s.", "MFU: the peak of NVIDIA L40 is not known", "--peak-flops")
	unknown.SetWorkload(trace.Workload{FLOPsPerStep: new(30e12), PeakFLOPs: new(600e12)})
	wantText(t, unknown, "MFU 50.0% of a peak of 600T")
}

func TestACardAtItsDefaultPowerLimitIsHealthy(t *testing.T) {
	for defaultW, want := range map[float64]int{700: 0, 1000: 1} {
		summary := planted{card: func(second int64, g *trace.GPU) {
			heldBy("power_cap", 900)(second, g)
			g.PowerLimitW = new(700.0)
		}}.summary()
		m := manifest("node1")
		m.Hardware.Accelerators = []trace.Accelerator{{UUID: new("GPU-a"), DefaultPowerLimitW: &defaultW}}
		summary.AddManifest(m)
		if got := figuresOf(t, summary).Findings; len(got) != want {
			t.Errorf("at 700 of %v W, the findings are %+v", defaultW, got)
		}
	}
}

// withCalls adds calls to the backward pass of each of a planted run's steps.
func withCalls(summary *report.Summary, kind string, c trace.Call) *report.Summary {
	for step := range int64(200) {
		c.Process, c.Kind, c.StepKind, c.Step, c.Phase = newLoop("node1", 0).id, kind, new(trace.Train), &step, new("backward")
		summary.Add(trace.Rows{Calls: []trace.Call{c}})
	}
	return summary
}

func TestLaunchesThatBlockInAFullQueueAreAWait(t *testing.T) {
	r := figuresOf(t, withCalls(planted{step: neverWaits}.summary(), "launch", call("cuLaunchKernel", 50, 1, 510*us)))
	if wait := r.Steps.Phases["gpu_wait"].MeanNS; wait < 24*ms || wait > 26*ms || r.Bottleneck.ID != "gpu_bound" {
		t.Errorf("gpu_wait is %d ns, and the bottleneck %+v", wait, r.Bottleneck)
	}
}

func TestBlockingCopiesAreAFindingOnlyOnAnIdleCard(t *testing.T) {
	for pct, want := range map[float64]string{60: "pageable_copies", 97: "gpu_bound"} {
		r := figuresOf(t, withCalls(planted{card: busy(pct)}.summary(), "copy", call("cuMemcpyHtoDAsync", 1, 1, 40*ms)))
		if r.Bottleneck.ID != want {
			t.Errorf("at %v%% busy, the bottleneck is %+v", pct, r.Bottleneck)
		}
	}
}

func TestAnNCCLJobWithNoCaptureSaysWhatItLacks(t *testing.T) {
	wantText(t, withCalls(planted{}.summary(), "collective", call("ncclAllReduce", 8, 1, 30*us)),
		"exposed communication, and kernels: no step was captured", "--capture auto")
}

func TestAJumpIsFoundEarlyInALongRunAndNotBetweenTwoPrograms(t *testing.T) {
	wantText(t, ofLoops(newLoop("node1", 0).train(times(200, 30*ms)...).train(times(9800, 60*ms)...)), "slow down from 30.0 ms to 60.0 ms")
	first, second := newLoop("node1", 0).train(times(100, 10*ms)...), newLoop("node1", 1).train(times(200, 40*ms)...)
	if text := textOf(t, ofLoops(first, second)); strings.Contains(text, "slow down") {
		t.Error(text)
	}
}
