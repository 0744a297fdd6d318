package explore

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func reportOf(rows trace.Rows, ranks int) *model.Report {
	r := &model.Report{Scan: func(_ context.Context, _, _ int64, visit func(trace.Rows), _ ...string) []error {
		visit(trace.Rows{Steps: slices.Clone(rows.Steps), Kernels: rows.Kernels, Stacks: rows.Stacks})
		return nil
	}}
	for rank := range int32(ranks) {
		r.Ranks = append(r.Ranks, model.Rank{PID: rank, Rank: &rank})
	}
	return r
}

func stepOf(pid int32, number, ns int64) trace.Step {
	return trace.Step{Process: trace.Process{PID: pid}, Kind: trace.Train, Step: number, DurationNS: ns, DataNS: &ns}
}

func TestPointsKeepEveryStepAndTheSlowest(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOf(rapid.Custom(func(t *rapid.T) trace.Step {
			return stepOf(rapid.Int32Range(0, 3).Draw(t, "pid"), rapid.Int64Range(0, 500).Draw(t, "step"), rapid.Int64Range(1, 1e12).Draw(t, "ns"))
		})).Draw(t, "steps")
		first, limit := rapid.Int64Range(0, 500).Draw(t, "first"), rapid.IntRange(1, 40).Draw(t, "limit")
		last := rapid.Int64Range(first, 600).Draw(t, "last")
		d := Range(context.Background(), reportOf(trace.Rows{Steps: steps}, 4), first, last, limit)
		within := func(from, to int64) []trace.Step {
			return slices.DeleteFunc(slices.Clone(steps), func(s trace.Step) bool { return s.Step < from || s.Step > to })
		}
		counted := 0
		for _, p := range d.Points {
			own := within(p.First, p.Last)
			counted += len(own)
			isNamed := slices.ContainsFunc(own, func(s trace.Step) bool { return s.Step == p.Step && s.DurationNS == p.Max })
			if int(p.Count) != len(own) || !isNamed || slices.ContainsFunc(own, func(s trace.Step) bool { return s.DurationNS > p.Max }) {
				t.Fatalf("%+v stands for %+v", p, own)
			}
		}
		if len(d.Points) > limit || counted != len(within(first, last)) {
			t.Fatalf("%d points have %d steps", len(d.Points), counted)
		}
	})
}

func TestAPackFitsAndKeepsTheSlowestSteps(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("its 320,000 rows are for `make test`")
	}
	const ranks, steps, room = 16, 20_000, 400_000
	random, rows := rand.New(rand.NewPCG(1, 2)), trace.Rows{}
	for n := range int64(ranks * steps) {
		rows.Steps = append(rows.Steps, stepOf(int32(n/steps), n%steps, 1e8+random.Int64N(1e8)))
	}
	rows.Steps[3*steps+12_345].DurationNS = 5e9
	r := reportOf(rows, ranks)
	r.Captures = []model.Capture{{FirstStep: 20, Steps: 2}}
	packed := Pack(r, room)
	unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	if err != nil {
		t.Fatal(err)
	}
	var d Data
	if err := json.NewDecoder(unpacked).Decode(&d); err != nil || len(packed) > room || len(d.Steps) >= steps {
		t.Fatalf("%d bytes have %d steps: %v", len(packed), len(d.Steps), err)
	}
	wanted := []int64{20, 21, 12_345}
	for _, p := range Range(context.Background(), r, 0, steps, 256).Points {
		wanted = append(wanted, p.Step)
	}
	for _, n := range wanted {
		if d.Steps[n] == nil || len(d.Steps[n].Processes) != ranks {
			t.Errorf("step %d is %+v", n, d.Steps[n])
		}
	}
	if Pack(r, 10) != "" {
		t.Error("it packed more than there is room for")
	}
}

func TestAStepHasItsOwnKernelsAndTheStacksAroundIt(t *testing.T) {
	t.Parallel()
	sampled := func(first, last int64, function string) trace.Stack {
		return trace.Stack{
			StepKind: new(trace.Train), Step: &first, LastStep: &last, Count: 1, SampledNS: 1e7,
			Functions: []string{function}, Files: []string{"a.py"}, Lines: []int64{1},
		}
	}
	launched := func(pid int32, step int64) trace.Kernel {
		return trace.Kernel{Process: trace.Process{PID: pid}, Step: &step, Name: "gemm", DurationNS: 10, ExposedNS: 8}
	}
	evaluation := stepOf(0, 50, 7)
	evaluation.Kind = trace.Eval
	d := One(t.Context(), reportOf(trace.Rows{
		Steps:   []trace.Step{stepOf(1, 50, 100), stepOf(0, 50, 100), stepOf(0, 51, 100), evaluation},
		Kernels: []trace.Kernel{launched(0, 50), launched(0, 50), launched(1, 50), launched(1, 51)},
		Stacks:  []trace.Stack{sampled(5, 5, "rare"), sampled(5, 90, "common"), sampled(70, 80, "common"), sampled(90, 180, "later")},
	}, 2), 50)
	step := d.Steps[50]
	if len(step.Processes) != 2 || d.Processes[step.Processes[0].Process] != "rank 0" || *step.Processes[0].GPU != 16 {
		t.Errorf("its processes are %+v", step.Processes)
	}
	if len(step.Kernels) != 1 || *step.Kernels[0] != (Kernel{Name: "gemm", Count: 1.5, NS: 15}) {
		t.Errorf("its kernels are %+v", step.Kernels)
	}
	if s := d.Stacks; len(s) != 1 || s[0].First != 5 || s[0].Last != 90 || s[0].Samples != 3 || d.Outlines[s[0].Lines[0].Outline][0] != "common, a.py:1" {
		t.Errorf("its stacks are %+v of %q", s, d.Outlines)
	}
}

func TestEachLaunchHasItsOwnStepsThoughAPidIsUsedAgain(t *testing.T) {
	t.Parallel()
	var rows trace.Rows
	var ranks []model.Rank
	for launch, ns := range []int64{10e6, 50e6} {
		for pid := range int32(2) {
			start := time.Unix(int64(100*launch), int64(pid))
			ranks = append(ranks, model.Rank{PID: pid, StartedAt: start, Steps: 1, Duration: &model.Distribution{MeanNS: ns}})
			rows.Steps = append(rows.Steps, stepOf(pid, 0, ns))
			rows.Steps[len(rows.Steps)-1].Start = start
		}
	}
	r := reportOf(rows, 0)
	r.Ranks = ranks
	var means []int64
	for _, launch := range Launches(r) {
		point := Range(t.Context(), launch.Of(r), 0, 0, 1).Points[0]
		means = append(means, point.Count, point.Phases[0])
	}
	if !slices.Equal(means, []int64{2, 10e6, 2, 50e6}) {
		t.Errorf("the launches' counts and means are %v", means)
	}
}
