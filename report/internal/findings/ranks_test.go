package findings_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func slowData(slow int32) func(int32, *trace.Step) {
	return func(rank int32, row *trace.Step) {
		if rank == slow {
			row.DataNS, row.GPUWaitNS = new(50*Ms), new(20*Ms)
		}
	}
}

// pausing has the rank that who names, if it is one, hold the others up for 200 ms in a step.
func pausing(who func(step int64) int64) trace.Rows {
	return LockStep(120, func(rank int32, row *trace.Step) {
		row.OtherNS = new(int64(0))
		switch late := who(row.Step); {
		case late == int64(rank):
			row.DurationNS, row.OtherNS = 300*Ms, new(200*Ms)
		case late >= 0 && late < 4:
			row.DurationNS, row.GPUWaitNS = 300*Ms, new(260*Ms)
		}
	})
}

func TestRanksAreComparedStepByStep(t *testing.T) {
	t.Parallel()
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
		summary := Summarise(pausing(c.who))
		if got := verdict(t, summary); !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", says, got, c.want)
		} else if c.want != "" {
			WantText(t, summary, says, "Ranks, mean step")
		}
	}
}

func TestARankThatIsSometimesSlowIsFoundInALongRun(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	summary := Summarise(LockStep(30_000, func(rank int32, row *trace.Step) {
		other, wait := random.Int64N(5*Ms), 60*Ms+random.Int64N(5*Ms)
		if row.Step%10 == 9 && rank == 1 {
			other += 200 * Ms
		} else if row.Step%10 == 9 {
			wait += 200 * Ms
		}
		row.DurationNS, row.OtherNS, row.GPUWaitNS = 40*Ms+other+wait, &other, &wait
	}))
	Want(t, "the verdict", verdict(t, summary), "straggler 1 node1 other 20ms")
	WantText(t, summary, "every 10 steps")
}

func TestProcessesWithNoRankAreComparedIfTheyStepTogether(t *testing.T) {
	t.Parallel()
	for apart, isNamed := range map[time.Duration]bool{0: true, time.Minute: false} {
		rows := LockStep(20, slowData(1))
		rows.Steps = rows.Steps[:40]
		for i := range rows.Steps {
			row := &rows.Steps[i]
			row.Start, row.Rank, row.WorldSize = row.Start.Add(apart*time.Duration(*row.Rank)), nil, nil
		}
		if text := TextOf(t, Summarise(rows)); strings.Contains(text, "on node1 is a straggler") != isNamed {
			t.Errorf("with starts %v apart:\n%s", apart, text)
		}
	}
}

// withCards gives rank 2's card these figures, and the others 50% at 1980 MHz.
func withCards(work *float64, clock float64) *report.Summary {
	summary := OfManifests()
	summary.Add(LockStep(50, Unchanged))
	for node := range int32(2) {
		m := Manifest(fmt.Sprint("node", node+1))
		for rank := 2 * node; rank < 2*node+2; rank++ {
			g := Sample(m.Host, fmt.Sprint("GPU-", rank), int64(node)*3600*Sec+3*Sec, 100)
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
	r := FiguresOf(t, summary)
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
			words = append(words, fmt.Sprint((*f.StepCostNS+5*Ms)/(10*Ms)*10, "ms"))
		}
	}
	if slices.ContainsFunc(r.Unmeasured, func(u trace.Unmeasured) bool { return u.ID != "device" && u.ID != "exposed_comm" }) {
		words = append(words, "cannot tell")
	}
	return strings.Join(words, " ")
}

func TestWhoIsNamed(t *testing.T) {
	t.Parallel()
	// exchanging has each rank send and receive in every so many steps.
	exchanging := func(phase string, every int64) (rows trace.Rows) {
		for _, step := range LockStep(20, Unchanged).Steps {
			for _, api := range []string{"ncclSend", "ncclRecv"} {
				c := Call(api, 8, 1, Us)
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
	restarted := LockStep(20, func(rank int32, row *trace.Step) {
		slowData(1)(rank, row)
		row.PID, row.Restart, row.Start = row.PID+50, new(int32(1)), row.Start.Add(1e10)
	})
	for name, c := range map[string]struct {
		summary *report.Summary
		want    string
	}{
		"healthy":             {Summarise(LockStep(20, Unchanged)), ""},
		"slow loader":         {Summarise(LockStep(20, slowData(3))), "straggler 3 node2 data 40ms"},
		"too few steps":       {Summarise(LockStep(4, slowData(3))), ""},
		"pipeline":            {Summarise(LockStep(20, slowData(3)), pipeline), "cannot tell"},
		"a save that gathers": {Summarise(LockStep(20, slowData(3)), exchanging("checkpoint", 10)), "straggler 3 node2 data 40ms"},
		"experts, not stages": {Summarise(LockStep(20, slowData(3)), exchanging("backward", 1)), "straggler 3 node2 data 40ms"},
		"even pipeline":       {Summarise(LockStep(20, Unchanged), pipeline), ""},
		"missing rank":        {Summarise(without(LockStep(20, Unchanged), 20, 40)), "missing_ranks"},
		"truncated rank":      {Summarise(without(LockStep(20, Unchanged), 50, 60)), "truncated_rank 2 node2"},
		"a step short":        {Summarise(without(LockStep(20, Unchanged), 59, 60)), ""},
		"after a restart":     {Summarise(without(LockStep(9, Unchanged), 3, 9), restarted), "straggler 1 node1 data 40ms"},
		"rank 0 saves now and then": {Summarise(LockStep(20, func(rank int32, row *trace.Step) {
			if row.Step%5 == 0 {
				slowData(0)(rank, row)
			}
		})), ""},
		"independent ranks": {Summarise(LockStep(20, func(rank int32, row *trace.Step) {
			if slowData(3)(rank, row); rank == 3 {
				row.DurationNS = 200 * Ms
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
