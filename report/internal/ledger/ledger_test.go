package ledger

import (
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// drawer makes up a report. Each source may be missing, and no two need agree.
type drawer struct {
	*rapid.T
	stepNS int64
}

func (d drawer) chance() bool { return rapid.Bool().Draw(d.T, "chance") }

func (d drawer) upTo(most int64) int64 { return rapid.Int64Range(0, most).Draw(d.T, "number") }

// ns is up to a little more than a step, in even parts, since rapid favours small numbers.
func (d drawer) ns() int64 { return d.stepNS * d.upTo(12) / 10 }

func (d drawer) pct() *float64 {
	if d.upTo(5) == 5 {
		return nil
	}
	return new(float64(100 - 10*d.upTo(10)))
}

func oneOf[T any](d drawer, choices ...T) T { return rapid.SampledFrom(choices).Draw(d.T, "choice") }

func (d drawer) distribution() *model.Distribution {
	return &model.Distribution{MeanNS: d.stepNS, P50NS: oneOf(d, d.stepNS, d.ns())}
}

func (d drawer) phases() map[string]*model.Phase {
	phases, sum := map[string]*model.Phase{}, 0.0
	for _, name := range model.PhaseNames {
		if d.chance() {
			phases[name] = &model.Phase{SharePct: float64(d.upTo(10)), Distribution: model.Distribution{P50NS: d.ns()}}
			sum += phases[name].SharePct
		}
	}
	for _, phase := range phases {
		phase.SharePct *= 100 / max(sum, 1)
	}
	return phases
}

func (d drawer) steps() model.Steps {
	count := 1000 - d.upTo(999)
	s := model.Steps{
		Count: count, Total: count, Steady: count, InTurn: model.InTurn{AfterWarmup: count, Timed: count},
		Basis:    new(oneOf(d, model.OnDevice, model.EachStep, model.HostSide, model.BetweenSynchronizes)),
		Duration: d.distribution(), HostDuration: &model.Distribution{MeanNS: oneOf(d, d.stepNS, d.ns())},
		Phases: d.phases(), Accumulates: d.chance(),
		Epochs: model.Epochs{Count: float64(d.upTo(5)), Share: 0.1, ExcessNS: float64(10 * d.ns())},
	}
	if *s.Basis == model.OnDevice && d.chance() {
		s.DevicePhases = d.phases()
	}
	for step := range d.upTo(3) {
		slow := model.SlowStep{Step: step, Phase: oneOf(d, model.PhaseNames...)}
		s.Stalls = append(s.Stalls, model.Stall{SlowStep: slow, ExcessNS: count * d.ns()})
	}
	return s
}

func (d drawer) rank(number int32, steps int64) model.Rank {
	r := model.Rank{
		Rank: &number, Host: "node", PID: number, Steps: steps, Timed: steps, Duration: d.distribution(),
		HostSteps: model.Total{Count: steps}, PhasesNS: map[string]*int64{}, Phases: map[string]model.Total{},
		Restart: new(int32(d.upTo(3) / 3)),
	}
	for _, name := range model.PhaseNames {
		if ns := d.ns(); d.upTo(3) < 3 {
			r.PhasesNS[name], r.Phases[name] = &ns, model.Total{Count: steps, SumNS: float64(ns * steps)}
		}
	}
	return r
}

func (d drawer) card(rank int32) model.GPU {
	g := model.GPU{
		Host: "node", UUID: fmt.Sprint("GPU-", rank), Name: new("card"), Ranks: []int32{rank}, Idle: new(d.upTo(9) == 9),
		Window: oneOf(d, model.Steady, model.WholeRun), WorkWindow: new(model.Steady), BusyPct: d.pct(), SMActivePct: d.pct(),
		SMClockMHz: new(float64(2000 - 100*d.upTo(15))), SMClockPeakMHz: new(2000.0),
	}
	if d.chance() {
		g.Throttled = map[string]model.Throttling{"sw_thermal": {Pct: 50}}
	}
	return g
}

func (d drawer) capture() *model.Device {
	c := &model.Device{IdleCauses: map[string]int64{}, KernelCount: 1 + 100*d.upTo(9)}
	c.Steps, c.ComputeNS, c.ExposedCommNS, c.ExposedCopyNS = 1, d.ns(), d.ns()/2, d.ns()/4
	for _, cause := range model.IdleCauses {
		ns := d.ns() / 4
		c.IdleCauses[cause], c.IdleNS = ns, c.IdleNS+ns
		c.Idle = append(c.Idle, model.Idle{Cause: cause, Phase: oneOf(d, hostWork...), TotalNS: ns, LongNS: d.upTo(ns)})
	}
	c.SpanNS, c.CommNS = c.ComputeNS+c.ExposedCommNS+c.ExposedCopyNS+c.IdleNS, c.ExposedCommNS
	c.TinyKernels = model.Tally{Count: d.upTo(c.KernelCount), TotalNS: d.upTo(c.ComputeNS)}
	c.Copies = []model.Copy{{Name: oneOf(d, "Memcpy HtoD (Pageable -> Device)", "Memset"), Tally: model.Tally{TotalNS: d.ns()}}}
	if d.chance() {
		c.Collectives = []model.Collective{{Op: "all_reduce"}}
		c.LastRank = &model.LastRank{Host: "node", WaitNS: d.ns(), ExtraComputeNS: d.ns()}
	}
	return c
}

func (d drawer) sample() model.Sampled {
	frames := trace.Frames{{Function: "main", File: "train.py"}, {Function: oneOf(d, "log", "load", "forward"), File: "train.py"}}
	stack := profile.NewStack(frames)
	stack.Activity = oneOf(d, "", "", model.Compiling)
	return model.Sampled{
		Stack: stack, Phase: oneOf(d, "other", "forward", "data"), IsSteady: true, IsWorker: d.upTo(4) == 4, Slow: d.chance(),
		HoldsGIL: true, InGC: d.upTo(4) == 4, Count: 50, NS: float64(d.ns()), Steps: 9, LastStep: 9,
	}
}

func (d drawer) report() *model.Report {
	r := &model.Report{Steps: d.steps(), Python: &model.Python{GCSteps: 9}}
	r.Job.Imported = d.upTo(5) == 5
	r.Sources = map[string]string{"marks": oneOf(d, "", trace.JAXMarks, "--phase")}
	r.Context = map[string]string{"loader.num_workers": oneOf(d, "", "0", "2")}
	for number := range int32(d.upTo(4)) {
		r.Ranks = append(r.Ranks, d.rank(number, r.Steps.Count))
		if d.chance() {
			r.GPUs = append(r.GPUs, d.card(number))
		}
	}
	for range d.upTo(5) {
		r.Profile = append(r.Profile, d.sample())
	}
	for range d.upTo(2) {
		r.Calls = append(r.Calls, model.Call{
			API: "cuMemcpyHtoDAsync", Kind: oneOf(d, "sync", "launch", "copy"), PerStep: new(100.0), StepNS: new(d.ns()),
		})
	}
	r.Hosts = []model.Host{{Window: model.Steady, RunQueueWaitPct: d.pct(), CPUsUsed: new(2.0), CPUsAllowed: new(2.0)}}
	if d.upTo(2) == 2 {
		r.Device = d.capture()
	}
	return r
}

func TestEveryNanosecondHasOneOwnerWhateverWasMeasured(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		// A report has so many parts that one for each of rapid's tries would leave some producers untried.
		for range 10 {
			wantOneOwner(t, AnyReport(t))
		}
	})
}

func wantOneOwner(t *rapid.T, r *model.Report) {
	stepNS := r.Steps.Duration.MeanNS
	// The entries absorb what rounding leaves, so the account itself must balance after each producer.
	a := open(r)
	for i, produce := range append(producers[:len(producers):len(producers)], (*account).allowForNextLimits) {
		produce(a)
		ns := a.leftNS()
		for _, l := range a.losses {
			if ns += l.MeanNS; !(l.MeanNS >= 0 && l.NS >= 0) {
				t.Fatalf("%s has %v ns, and %v of the mean step", l.Cause, l.NS, l.MeanNS)
			}
		}
		if !(math.Abs(ns-float64(stepNS)) < 0.01) {
			t.Fatalf("after producer %d, the account has %v ns of a step of %d", i, ns, stepNS)
		}
	}
	var sum int64
	for _, e := range Of(r).Entries {
		if sum += e.StepNS; e.StepNS <= 0 {
			t.Fatalf("an entry is %+v", e)
		}
	}
	if sum != stepNS {
		t.Fatalf("the entries add up to %d ns, and the step is %d", sum, stepNS)
	}
}

// AnyReport is exported for the tests that need findings too, which import this package.
func AnyReport(t *rapid.T) *model.Report {
	d := drawer{T: t}
	d.stepNS = oneOf(d, int64(1e8), 2e9, 1e6, 7) + d.upTo(1000)
	return d.report()
}

func TestNoProducerCallsAnother(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("*.go")
	for _, produce := range producers {
		name := strings.TrimPrefix(path.Ext(runtime.FuncForPC(reflect.ValueOf(produce).Pointer()).Name()), ".")
		call := regexp.MustCompile(`[^.\w]` + name + `\(a\)`)
		for _, file := range paths {
			if source, err := os.ReadFile(file); err != nil || call.Match(source) {
				t.Errorf("%s calls %s (%v)", file, name, err)
			}
		}
	}
}
