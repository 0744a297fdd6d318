package report_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// lockStep is four ranks on two nodes whose clocks are an hour apart. Each 100 ms step has 60 of waiting, unless edit says otherwise.
func lockStep(steps int, edit func(rank int32, row *trace.Step)) (rows trace.Rows) {
	for rank := range int32(4) {
		l := newLoop(fmt.Sprint("node", rank/2+1), rank)
		l.now = int64(rank/2) * 3600 * s
		for range steps {
			row := l.add(trace.Train, 100*ms)
			row.DataNS, row.ForwardNS, row.BackwardNS, row.GPUWaitNS = new(10*ms), new(10*ms), new(20*ms), new(60*ms)
			row.Synchronized, row.WorldSize = new(true), new(int32(4))
			edit(rank, row)
		}
		rows.Steps = append(rows.Steps, l.rows...)
	}
	return rows
}

func healthy(int32, *trace.Step) {}

func slowData(slow int32) func(int32, *trace.Step) {
	return func(rank int32, row *trace.Step) {
		if rank == slow {
			row.DataNS, row.GPUWaitNS = new(50*ms), new(20*ms)
		}
	}
}

// pausing has the rank that who names, if it is one, hold the others up for 200 ms in a step.
func pausing(who func(step int64) int64) trace.Rows {
	return lockStep(120, func(rank int32, row *trace.Step) {
		row.OtherNS = new(int64(0))
		switch late := who(row.Step); {
		case late == int64(rank):
			row.DurationNS, row.OtherNS = 300*ms, new(200*ms)
		case late >= 0 && late < 4:
			row.DurationNS, row.GPUWaitNS = 300*ms, new(260*ms)
		}
	})
}

func TestRanksAreComparedStepByStep(t *testing.T) {
	when := func(is func(step int64) bool) func(int64) int64 {
		return func(step int64) int64 {
			if is(step) {
				return 1
			}
			return -1
		}
	}
	for says, c := range map[string]struct {
		who  func(step int64) int64
		want string
	}{
		"200 ms every 10 steps":            {when(func(step int64) bool { return step%10 == 9 }), "straggler 1 node1 other 20ms"},
		"200 ms in each step from step 80": {when(func(step int64) bool { return step >= 80 }), "straggler 1 node1 other 70ms"},
		"No one rank is to blame":          {func(step int64) int64 { return step * 7 % 11 }, "uneven_ranks other"},
		"one pause is nothing":             {when(func(step int64) bool { return step == 50 }), ""},
	} {
		summary := summarise(pausing(c.who))
		if got := verdict(t, summary); !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", says, got, c.want)
		} else if c.want != "" {
			wantText(t, summary, says, "Ranks, mean step")
		}
	}
}

func TestARankThatIsSometimesSlowIsFoundInALongRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	summary := summarise(lockStep(30_000, func(rank int32, row *trace.Step) {
		other, wait := random.Int64N(5*ms), 60*ms+random.Int64N(5*ms)
		if row.Step%10 == 9 && rank == 1 {
			other += 200 * ms
		} else if row.Step%10 == 9 {
			wait += 200 * ms
		}
		row.DurationNS, row.OtherNS, row.GPUWaitNS = 40*ms+other+wait, &other, &wait
	}))
	want(t, "the verdict", verdict(t, summary), "straggler 1 node1 other 20ms")
	wantText(t, summary, "every 10 steps")
}

func TestProcessesWithNoRankAreComparedIfTheyStepTogether(t *testing.T) {
	for apart, isNamed := range map[time.Duration]bool{0: true, time.Minute: false} {
		rows := lockStep(20, slowData(1))
		rows.Steps = rows.Steps[:40]
		for i := range rows.Steps {
			row := &rows.Steps[i]
			row.Start, row.Rank, row.WorldSize = row.Start.Add(apart*time.Duration(*row.Rank)), nil, nil
		}
		if text := textOf(t, summarise(rows)); strings.Contains(text, "on node1 is a straggler") != isNamed {
			t.Errorf("with starts %v apart:\n%s", apart, text)
		}
	}
}

// withCards gives rank 2's card these figures, and the others 50% at 1980 MHz.
func withCards(work *float64, clock float64) *report.Summary {
	summary := ofManifests()
	summary.Add(lockStep(50, healthy))
	for node := range int32(2) {
		m := manifest(fmt.Sprint("node", node+1))
		for rank := 2 * node; rank < 2*node+2; rank++ {
			g := sample(m.Host, fmt.Sprint("GPU-", rank), int64(node)*3600*s+3*s, 100)
			if g.SMClockMHz = new(1980.0); work != nil {
				g.SMActivePct = new(50.0)
			}
			if rank == 2 {
				g.SMActivePct, g.SMClockMHz = work, &clock
			}
			m.GPUs = append(m.GPUs, trace.JobGPU{UUID: g.UUID, Ranks: []int32{rank}})
			summary.Add(trace.Rows{GPU: []trace.GPU{g}})
		}
		summary.AddManifest(m)
	}
	return summary
}

func verdict(t *testing.T, summary *report.Summary) string {
	r := figuresOf(t, summary)
	var words []string
	for _, f := range r.Findings {
		if f.ID == "input_bound" {
			continue // It names no rank.
		}
		words = append(words, f.ID)
		if f.Rank != nil {
			words = append(words, fmt.Sprint(*f.Rank), *f.Host)
		}
		if f.Phase != nil {
			words = append(words, *f.Phase)
		}
		if f.StepCostNS != nil {
			words = append(words, fmt.Sprint((*f.StepCostNS+5*ms)/(10*ms)*10, "ms"))
		}
	}
	if slices.ContainsFunc(r.Unmeasured, func(u trace.Unmeasured) bool { return u.ID != "device" && u.ID != "exposed_comm" }) {
		words = append(words, "cannot tell")
	}
	return strings.Join(words, " ")
}

func TestWhoIsNamed(t *testing.T) {
	// exchanging has each rank send and receive in every so many steps.
	exchanging := func(phase string, every int64) (rows trace.Rows) {
		for _, step := range lockStep(20, healthy).Steps {
			for _, api := range []string{"ncclSend", "ncclRecv"} {
				c := call(api, 8, 1, us)
				c.Process, c.Kind, c.StepKind, c.Step, c.Phase = step.Process, "collective", new(trace.Train), &step.Step, &phase
				if step.Step%every == 0 {
					rows.Calls = append(rows.Calls, c)
				}
			}
		}
		return rows
	}
	pipeline := exchanging("forward", 1)
	without := func(rows trace.Rows, from, to int) trace.Rows {
		return trace.Rows{Steps: append(rows.Steps[:from], rows.Steps[to:]...)}
	}
	restarted := lockStep(20, func(rank int32, row *trace.Step) {
		slowData(1)(rank, row)
		row.PID, row.Restart, row.Start = row.PID+50, new(int32(1)), row.Start.Add(1e10)
	})
	for name, c := range map[string]struct {
		summary *report.Summary
		want    string
	}{
		"healthy":             {summarise(lockStep(20, healthy)), ""},
		"slow loader":         {summarise(lockStep(20, slowData(3))), "straggler 3 node2 data 40ms"},
		"too few steps":       {summarise(lockStep(4, slowData(3))), ""},
		"pipeline":            {summarise(lockStep(20, slowData(3)), pipeline), "cannot tell"},
		"a save that gathers": {summarise(lockStep(20, slowData(3)), exchanging("checkpoint", 10)), "straggler 3 node2 data 40ms"},
		"experts, not stages": {summarise(lockStep(20, slowData(3)), exchanging("backward", 1)), "straggler 3 node2 data 40ms"},
		"even pipeline":       {summarise(lockStep(20, healthy), pipeline), ""},
		"missing rank":        {summarise(without(lockStep(20, healthy), 20, 40)), "missing_ranks"},
		"truncated rank":      {summarise(without(lockStep(20, healthy), 50, 60)), "truncated_rank 2 node2"},
		"a step short":        {summarise(without(lockStep(20, healthy), 59, 60)), ""},
		"after a restart":     {summarise(without(lockStep(9, healthy), 3, 9), restarted), "straggler 1 node1 data 40ms"},
		"rank 0 saves now and then": {summarise(lockStep(20, func(rank int32, row *trace.Step) {
			if row.Step%5 == 0 {
				slowData(0)(rank, row)
			}
		})), ""},
		"independent ranks": {summarise(lockStep(20, func(rank int32, row *trace.Step) {
			if slowData(3)(rank, row); rank == 3 {
				row.DurationNS = 200 * ms
			}
		})), ""},
		"slow card":                        {withCards(new(72.0), 1250), "straggler 2 node2 gpu_wait 30ms"},
		"slow card, no work figures":       {withCards(nil, 1250), "straggler 2 node2 gpu_wait"},
		"more work at the same clock":      {withCards(new(72.0), 1980), "cannot tell"},
		"a lower clock that costs nothing": {withCards(new(51.0), 1700), ""},
	} {
		if got := verdict(t, c.summary); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
