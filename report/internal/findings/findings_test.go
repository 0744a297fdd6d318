package findings_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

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
			*row.DataNS += 9 * Sec
		}
	}
}

// burstsNearTheLimit slows every eighth step, and four of those are just long enough to be stalls.
func burstsNearTheLimit(row *trace.Step) {
	switch {
	case row.Step%48 == 47:
		*row.DataNS += 450 * Ms
	case row.Step%8 == 7:
		*row.DataNS += 350 * Ms
	}
}

// sweeping has five models, each slower than the last.
func sweeping(row *trace.Step) {
	row.Stretch = new(int32(row.Step / 40))
	*row.BackwardNS += row.Step / 40 * 10 * Ms
}

func queueing(usedNS int64) func(int64, *trace.Host) {
	return func(_ int64, h *trace.Host) { h.CPUNS, h.RunQueueWaitNS = &usedNS, new(4*usedNS) }
}

func loader(workers, persistent string) map[string]string {
	return map[string]string{"loader.num_workers": workers, "loader.persistent_workers": persistent}
}

func heldBy(reason string, mhz float64) func(int64, *trace.GPU) {
	return func(second int64, g *trace.GPU) {
		if second > 1 {
			g.ThrottleReasons, g.SMClockMHz = &reason, &mhz
		}
	}
}

func TestEachFindingFiresOnItsCauseAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		Planted
		ids, says string
	}{
		"healthy":               {Planted{}, "", ""},
		"healthy, with no card": {Planted{NoCard: true}, "", ""},

		"few workers":               {Planted{Step: Starved, Card: Busy(48)}, "input_bound", "too few or wait on the network"},
		"few workers, with no card": {Planted{Step: Starved, NoCard: true}, "input_bound", "a card may be running"},
		"workers that queue":        {Planted{Step: Starved, Card: Busy(48), Node: func(_ int64, h *trace.Host) { h.RunQueueWaitNS = new(3 * Sec) }}, "input_bound", "lack CPU"},
		"a slow disk": {Planted{Step: Starved, Card: Busy(48), Node: func(_ int64, h *trace.Host) {
			h.NodeIOStallNS, h.DiskReadBytes = new(Sec/2), new(int64(9<<20))
		}}, "input_bound", "wait on I/O"},
		"a node that others fill": {Planted{Step: Starved, Card: Busy(48), Node: func(_ int64, h *trace.Host) {
			h.CPUNS, h.RunQueueWaitNS, h.NodeCPUPct = new(Sec/4), new(Sec/4), new(100.0)
		}}, "input_bound", "other work"},
		"a job that hardly runs": {Planted{Step: Starved, Card: Busy(48), Node: func(_ int64, h *trace.Host) {
			h.CPUNS, h.RunQueueWaitNS = new(Sec/4), new(Sec/4)
		}}, "input_bound", "CPUs are free"},
		"data wait behind a busy card": {Planted{Step: Starved}, "", ""},

		"launch-bound":                {Planted{Step: NeverWaits, Card: Busy(35)}, "launch_bound", "500 launches"},
		"back-pressure":               {Planted{Step: NeverWaits}, "", ""},
		"a slow host, few launches":   {Planted{Step: NeverWaits, Card: Busy(35), Launches: 5}, "host_bound", "backward"},
		"many synchronizes":           {Planted{Syncs: 60, Card: Busy(70)}, "too_many_syncs", "60 synchronizes"},
		"many that cost nothing":      {Planted{Syncs: 60}, "", ""},
		"communication":               {Planted{Step: func(row *trace.Step) { row.CommNS = new(80 * Ms) }, NoCard: true}, "comm_bound", "80.0 ms"},
		"little work":                 {Planted{Card: func(_ int64, g *trace.GPU) { g.SMActivePct = new(20.0) }}, "low_work", "92% busy"},
		"too hot":                     {Planted{Card: heldBy("sw_thermal", 1500)}, "throttled", "1500 MHz, against a highest clock of 1980"},
		"at its power cap, by design": {Planted{Card: heldBy("power_cap", 1650)}, "", ""},
		"at a low power cap":          {Planted{Card: heldBy("power_cap", 900)}, "throttled", "power limit"},
		"an idle card":                {Planted{Card: Busy(0)}, "idle_gpu", "moved to the card"},

		"frequent saves":   {Planted{Step: Saving(20, Sec)}, "checkpoint_stalls", "10 saves"},
		"rare saves":       {Planted{Step: Saving(90, Sec/2)}, "", ""},
		"one long save":    {Planted{Step: Saving(150, 9*Sec)}, "", ""},
		"long evaluations": {Planted{EvalBatches: 80}, "eval_stalls", "320 batches"},
		"one at the end":   {Planted{EvalBatches: 400, EvalEvery: 200}, "", ""},
		"short ones":       {Planted{EvalBatches: 5}, "", ""},

		"drift":               {Planted{Step: func(row *trace.Step) { *row.BackwardNS += row.Step * Ms / 5 }}, "drift", "backward grows"},
		"one jump":            {Planted{Step: func(row *trace.Step) { *row.BackwardNS += row.Step / 100 * 40 * Ms }}, "slowdown", "at step 100"},
		"a leak on the host":  {Planted{Node: func(second int64, h *trace.Host) { *h.RSSBytes += second << 26 }}, "memory_growth", "memory on node1"},
		"a leak on the card":  {Planted{Card: func(second int64, g *trace.GPU) { g.MemoryUsedBytes = new(40<<30 + second<<28) }}, "memory_growth", "reaches its 80.0 GiB"},
		"a cache that filled": {Planted{Node: func(second int64, h *trace.Host) { *h.RSSBytes += min(second, 8) << 28 }}, "", ""},

		"a jump that ends":                 {Planted{Step: func(row *trace.Step) { *row.BackwardNS += row.Step / 50 % 3 % 2 * 40 * Ms }}, "", ""},
		"a quick spell":                    {Planted{Step: func(row *trace.Step) { *row.BackwardNS += (1 - row.Step/70%2) * 60 * Ms }}, "", ""},
		"a fall":                           {Planted{Step: func(row *trace.Step) { *row.BackwardNS += (199 - row.Step) / 100 * 40 * Ms }}, "", ""},
		"a sawtooth":                       {Planted{Step: func(row *trace.Step) { *row.BackwardNS += row.Step % 40 * 2 * Ms }}, "sawtooth", "about 40 steps"},
		"a sweep":                          {Planted{Step: sweeping}, "", ""},
		"one that eBPF alone saw":          {Planted{Step: func(row *trace.Step) { sweeping(row); row.Stretch = nil }}, "", ""},
		"one stall":                        {Planted{Step: stalling(70), NoCard: true}, "stall", "in data, at step 70"},
		"two stalls":                       {Planted{Step: stalling(70, 130), NoCard: true}, "stall", "70, 130"},
		"four stalls":                      {Planted{Step: stalling(15, 70, 99, 130), NoCard: true}, "stall", "4 stalls"},
		"stalls that keep time":            {Planted{Step: stalling(50, 100, 150), NoCard: true}, "stall", "every 50 steps"},
		"a stall at one epoch":             {Planted{Step: func(row *trace.Step) { slowAtEpochs(0)(row); stalling(40)(row) }, NoCard: true}, "stall", "step 40"},
		"waits in bursts":                  {Planted{Step: func(row *trace.Step) { *row.DataNS += row.Step % 8 / 7 * Sec }, NoCard: true}, "input_bound", "in bursts"},
		"bursts of about a stall's length": {Planted{Step: burstsNearTheLimit, NoCard: true}, "input_bound", "costs up to 47.0 ms"},
		"one stall among bursts":           {Planted{Step: func(row *trace.Step) { burstsNearTheLimit(row); stalling(70)(row) }, NoCard: true}, "input_bound stall", "in bursts"},
		"a stall in warm-up":               {Planted{Step: stalling(0), NoCard: true}, "", ""},
		"workers that restart":             {Planted{Step: slowAtEpochs(Sec), NoCard: true, Context: loader("2", "false")}, "epoch_stalls", "Give the DataLoader persistent_workers"},
		"workers that persist":             {Planted{Step: slowAtEpochs(Sec), NoCard: true, Context: loader("2", "true")}, "epoch_stalls", "sampler"},
		"an unknown loader":                {Planted{Step: slowAtEpochs(Sec), NoCard: true}, "epoch_stalls", "If the DataLoader has workers"},
		"epochs that start well":           {Planted{Step: slowAtEpochs(20 * Ms), NoCard: true}, "", ""},
		"no workers":                       {Planted{Step: Starved, Card: Busy(48), Context: loader("0", "false")}, "input_bound", "has no workers"},
		"too many threads":                 {Planted{Node: queueing(8 * Sec), NoCard: true}, "cpu_starved", "OMP_NUM_THREADS"},
		"too many threads, and others":     {Planted{Node: queueing(4 * Sec), NoCard: true}, "cpu_starved", "rest of those CPUs. The job has more threads"},
		"a crowded node":                   {Planted{Node: queueing(Sec), NoCard: true}, "cpu_starved", "rest of those CPUs. See what else"},
		"queueing behind a busy card":      {Planted{Node: queueing(8 * Sec)}, "", ""},

		"the costlier comes first": {Planted{Step: Saving(20, Sec/2), EvalBatches: 100}, "eval_stalls checkpoint_stalls", ""},
		"whichever it is":          {Planted{Step: Saving(20, 3*Sec), EvalBatches: 160}, "checkpoint_stalls eval_stalls", ""},
	} {
		var ids, said []string
		for _, f := range FiguresOf(t, c.Summary()).Findings {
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
	t.Parallel()
	found := FiguresOf(t, Planted{Step: Starved, Card: Busy(75)}.Summary()).Findings[0]
	WantNear(t, "a step's cost", *found.StepCostNS, 199*Ms/4)
}

func TestACardAtItsDefaultPowerLimitIsHealthy(t *testing.T) {
	t.Parallel()
	for defaultW, want := range map[float64]int{700: 0, 1000: 1} {
		summary := Planted{Card: func(second int64, g *trace.GPU) {
			heldBy("power_cap", 900)(second, g)
			g.PowerLimitW = new(700.0)
		}}.Summary()
		m := Manifest("node1")
		m.Hardware.Accelerators = []trace.Accelerator{{UUID: new("GPU-a"), DefaultPowerLimitW: &defaultW}}
		summary.AddManifest(m)
		if got := FiguresOf(t, summary).Findings; len(got) != want {
			t.Errorf("at 700 of %v W, the findings are %+v", defaultW, got)
		}
	}
}

// withCalls adds calls to the backward pass of each of a planted run's steps.
func withCalls(summary *report.Summary, kind string, c trace.Call) *report.Summary {
	for step := range int64(200) {
		c.Process, c.Kind, c.StepKind, c.Step, c.Phase = NewLoop("node1", 0).ID, kind, new(trace.Train), &step, new("backward")
		summary.Add(trace.Rows{Calls: []trace.Call{c}})
	}
	return summary
}

func TestLaunchesThatBlockInAFullQueueAreAWait(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, withCalls(Planted{Step: NeverWaits}.Summary(), "launch", Call("cuLaunchKernel", 50, 1, 510*Us)))
	if wait := r.Steps.Phases["gpu_wait"].MeanNS; wait < 24*Ms || wait > 26*Ms || r.Bottleneck.ID != "gpu_bound" {
		t.Errorf("gpu_wait is %d ns, and the bottleneck %+v", wait, r.Bottleneck)
	}
}

func TestBlockingCopiesAreAFindingOnlyOnAnIdleCard(t *testing.T) {
	t.Parallel()
	for pct, want := range map[float64]string{60: "pageable_copies", 97: "gpu_bound"} {
		r := FiguresOf(t, withCalls(Planted{Card: Busy(pct)}.Summary(), "copy", Call("cuMemcpyHtoDAsync", 1, 1, 40*Ms)))
		if r.Bottleneck.ID != want {
			t.Errorf("at %v%% busy, the bottleneck is %+v", pct, r.Bottleneck)
		}
	}
}

func TestAnNCCLJobWithNoCaptureSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	WantText(t, withCalls(Planted{}.Summary(), "collective", Call("ncclAllReduce", 8, 1, 30*Us)),
		"exposed communication, and kernels: no step was captured", "--capture auto")
}

func TestAJumpIsFoundEarlyInALongRunAndNotBetweenTwoPrograms(t *testing.T) {
	t.Parallel()
	WantText(t, OfLoops(NewLoop("node1", 0).Train(Times(200, 30*Ms)...).Train(Times(9800, 60*Ms)...)), "slow down from 30.0 ms to 60.0 ms")
	first, second := NewLoop("node1", 0).Train(Times(100, 10*Ms)...), NewLoop("node1", 1).Train(Times(200, 40*Ms)...)
	if text := TextOf(t, OfLoops(first, second)); strings.Contains(text, "slow down") {
		t.Error(text)
	}
}
