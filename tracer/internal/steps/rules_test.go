package steps

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	plain      = " fetch:3 zero 10 backward:20 1 step:4 "
	plainRow   = "train data=3 forward=10 backward=20 optimizer=4 other=1"
	unsavedRow = "train data=3 forward=10 backward=20 optimizer=4 checkpoint=0 other=1"
	micro      = " fetch:3 10 backward:20 "
	evalBatch  = " fetch:3 8 "
	evalRow    = "eval data=3 forward=8 backward=0 optimizer=0 other=0"
	endOfPass  = " fetch:0.5 "
	gan        = " fetch:3 10 backward:20 step:4 5 backward:6 step:2 "
	markless   = " fetch:3 zero 10 backward:20 5 "
)

var rules = []struct {
	name, script string
	want         []string
	stats        Stats
}{
	{name: "no marks", script: "500 sync:5 call:cuMemAlloc 500"},
	{name: "plain loop after start-up", script: "900" + times(3, plain) + "900", want: []string{"3× " + plainRow}},
	{name: "what precedes the fetch is other", script: times(3, plain+"7"), want: []string{
		plainRow, "2× train data=3 forward=10 backward=20 optimizer=4 other=8"}},
	{name: "an unfinished step is no row", script: plain + micro + "step{ 2", want: []string{plainRow}},
	{name: "steps slower than the hold", script: times(3, "fetch:6000 7000 backward:8000 step:9000"), want: []string{
		"3× train data=6000 forward=7000 backward=8000 optimizer=9000 other=0"}},
	{name: "accumulation", script: times(2, times(4, micro)+"step:4"), want: []string{
		"2× train data=12 forward=40 backward=80 optimizer=4 other=0"}},
	{name: "an update that a gradient scaler skipped", script: plain + "fetch:3 zero 10 backward:20" + plain, want: []string{
		plainRow, "train data=6 forward=20 backward=40 optimizer=4 other=1"}},
	{name: "reentrant backward", script: "fetch:3 10 backward{ 5 backward:5 backward:5@2 }backward step:4", want: []string{
		"train data=3 forward=10 backward=15 optimizer=4 other=0"}},
	{name: "a range left open ends with the one around it", script: "fetch:3 step{ 10 backward{ 20 }step" + plain, stats: Stats{UnpairedMarks: 1}, want: []string{
		"train data=3 forward=10 backward=20 optimizer=0 other=0", plainRow}},

	{name: "two optimizers", script: times(2, micro+"1 step:4 2 step:3"), want: []string{
		"2× train data=3 forward=10 backward=20 optimizer=9 other=1"}},
	{name: "an optimizer that wraps another", script: times(2, micro+"step{ 1 step:4 1 }step"), want: []string{
		"2× train data=3 forward=10 backward=20 optimizer=6 other=0"}},
	{name: "GAN", script: times(3, gan), want: []string{"3× train data=3 forward=15 backward=26 optimizer=6 other=0"}},
	{name: "GAN whose second half turns slow", script: gan + "fetch:3 10 backward:20 step:4 9000 backward:6 step:2", want: []string{
		"train data=3 forward=15 backward=26 optimizer=6 other=0", "train data=3 forward=9010 backward=26 optimizer=6 other=0"}},
	{name: "three updates on a batch may be by three optimizers", script: "fetch:3" + times(3, "10 backward:20 step:4"), want: []string{
		"train data=3 forward=30 backward=60 optimizer=12 other=0"}},
	{name: "four are taken to be by one", script: times(2, "fetch:3"+times(4, "10 backward:20 step:4")), want: []string{
		"train data=3 forward=10 backward=20 optimizer=4 other=0", "3× train data=0 forward=10 backward=20 optimizer=4 other=0",
		"train data=3 forward=10 backward=20 optimizer=4 other=0", "3× train data=0 forward=10 backward=20 optimizer=4 other=0"}},
	{name: "two updates on a batch by one optimizer", script: "use:1 fetch:3" + times(2, "10 backward:20 step:4"), want: []string{
		"train data=3 forward=10 backward=20 optimizer=4 other=0", "train data=0 forward=10 backward=20 optimizer=4 other=0"}},
	{name: "one optimizer twice on the same gradients", script: "use:1" + times(2, micro+"step:4 step:1"), want: []string{
		"2× train data=3 forward=10 backward=20 optimizer=5 other=0"}},
	{name: "four optimizers on a batch", script: times(2, micro+"use:1 step:1 backward:2 use:2 step:1 backward:2 use:3 step:1 backward:2 use:4 step:1"), want: []string{
		"2× train data=3 forward=10 backward=26 optimizer=4 other=0"}},
	{name: "a critic that updates twice for its generator's once", script: "fetch:3 use:1" + times(2, "10 backward:20 step:4") + "5 backward:6 use:2 step:2", want: []string{
		"train data=3 forward=10 backward=20 optimizer=4 other=0", "train data=0 forward=15 backward=26 optimizer=6 other=0"}},
	{name: "a crash before the first update", script: "use:0" + times(6, micro) + "fetch:3", stats: Stats{UnfinishedBatches: 7}},
	{name: "making an iterator is data", script: plain + endOfPass + "iter:500" + plain, want: []string{
		plainRow, "train data=503.5 forward=10 backward=20 optimizer=4 other=1"}},
	{name: "batches skipped on resuming are start-up", script: times(400, "fetch:10 0.01") + times(2, plain), want: []string{"2× " + plainRow}},
	{name: "so are those of a long resumption", script: times(4000, "fetch:10 0.01") + times(2, plain), want: []string{"2× " + plainRow}},
	{name: "and those skipped on a busy machine", script: times(30, "fetch:12 0.3") + times(2, plain), want: []string{"2× " + plainRow}},
	{name: "a jitted step", script: "}row" + times(2, "make:3 jit:1 }row sync:7"), want: []string{
		"train data=3 gpu_wait=0 graph=1 other=0", "train data=3 gpu_wait=7 graph=1 other=0"}},
	{name: "17 updates on a batch are 17 steps", script: "fetch:3" + times(17, "10 backward:20 step:4"), want: []string{
		"train data=3 forward=10 backward=20 optimizer=4 other=0", "16× train data=0 forward=10 backward=20 optimizer=4 other=0"}},
	{name: "one batch for ever, with two optimizers", script: "fetch:3" + times(20, "10 backward:20 step:4 step:1"), want: []string{
		"train data=3 forward=10 backward=20 optimizer=5 other=0", "19× train data=0 forward=10 backward=20 optimizer=5 other=0"}},

	{name: "closure", script: times(2, "fetch:3 1 step{ 10 zero 1 backward:20 4 }step"), want: []string{
		"2× train data=3 forward=12 backward=20 optimizer=4 other=0"}},
	{name: "closure run twice", script: times(2, "fetch:3 step{ 10 backward:20 10 backward:20 4 }step"), want: []string{
		"2× train data=3 forward=20 backward=40 optimizer=4 other=0"}},
	{name: "closure after accumulation", script: times(2, micro+"fetch:3 step{ 10 backward:20 4 }step"), want: []string{
		"2× train data=6 forward=20 backward=40 optimizer=4 other=0"}},

	{name: "no DataLoader", script: "900" + times(3, "2 zero 10 backward:20 1 step:4"), want: []string{
		"train forward=10 backward=20 optimizer=4 other=1", "2× train forward=12 backward=20 optimizer=4 other=1"}},
	{name: "no DataLoader and no mark before backward", script: times(3, "10 backward:20 step:4 1 step:1"), want: []string{
		"train backward=20 optimizer=6 other=0", "2× train forward=10 backward=20 optimizer=6 other=0"}},
	{name: "prefetch thread", script: "fetch:3@2" + times(3, "fetch:4@2 6 backward:20 step:4"), stats: Stats{ForeignFetches: 4}, want: []string{
		"train backward=20 optimizer=4 other=0", "2× train forward=10 backward=20 optimizer=4 other=0"}},
	{name: "training moves to another thread", script: plain + "fetch:3 10 backward:20@2 1 step:4@2 fetch:3@2 10 backward:20@2 1 step:4@2", want: []string{
		"3× " + plainRow}},

	{name: "the fetch that ends a pass", script: plain + endOfPass + "50" + plain + endOfPass + plain + endOfPass, want: []string{
		plainRow, "train data=3.5 forward=10 backward=20 optimizer=4 other=51", "train data=3.5 forward=10 backward=20 optimizer=4 other=1"}},
	{name: "evaluation before training", script: times(2, evalBatch) + plain, want: []string{"2× " + evalRow, plainRow}},
	{name: "evaluation between epochs", script: plain + endOfPass + "5" + times(4, evalBatch) + endOfPass + "5" + plain, want: []string{
		plainRow, "eval data=3.5 forward=8 backward=0 optimizer=0 other=5", "3× " + evalRow,
		"train data=3.5 forward=10 backward=20 optimizer=4 other=6"}},
	{name: "evaluation at the end", script: plain + times(4, evalBatch) + endOfPass + "900", want: []string{plainRow, "4× " + evalRow}},
	{name: "evaluation alone", script: times(1000, evalBatch) + endOfPass, want: []string{"1000× " + evalRow}},
	{name: "long evaluation", script: plain + times(1000, evalBatch) + plain, want: []string{plainRow, "1000× " + evalRow, plainRow}},
	{name: "evaluation too quick to tell its batches apart", script: plain + times(10, "fetch:1 1") + plain, want: []string{
		plainRow, "eval data=10 forward=10 backward=0 optimizer=0 other=0", plainRow}},
	{name: "evaluation between chunked losses", script: micro + "backward:5 step:4" + times(3, evalBatch) + micro + "backward:5 step:4", want: []string{
		"train data=3 forward=10 backward=25 optimizer=4 other=0", "3× " + evalRow, "train data=3 forward=10 backward=25 optimizer=4 other=0"}},
	{name: "evaluation in the middle of accumulation", script: micro + micro + "step:4" + micro + times(5, evalBatch) + micro + micro + "step:4", want: []string{
		"train data=6 forward=20 backward=40 optimizer=4 other=0", "eval data=6 forward=8 backward=20 optimizer=0 other=10", "4× " + evalRow,
		"train data=6 forward=20 backward=40 optimizer=4 other=0"}},
	{name: "long evaluation in the middle of accumulation", script: plain + micro + times(1000, evalBatch) + plain, want: []string{
		plainRow, "eval data=6 forward=8 backward=20 optimizer=0 other=10", "999× " + evalRow, plainRow}},
	{name: "last evaluation after left-over accumulation", script: plain + micro + times(3, evalBatch) + endOfPass, want: []string{
		plainRow, "eval data=6 forward=8 backward=20 optimizer=0 other=10", "2× " + evalRow}},

	{name: "grouped fetches", script: times(2, times(4, "fetch:3 0.5")+times(4, "10 backward:20")+"step:4"+times(3, evalBatch)) + endOfPass, want: []string{
		"train data=12 forward=42 backward=80 optimizer=4 other=0", "3× " + evalRow,
		"train data=12 forward=42 backward=80 optimizer=4 other=0", "3× " + evalRow}},
	{name: "a group of fetches with a hiccup", script: times(4, "fetch:3") + times(4, "10 backward:20") + "step:4" +
		"  fetch:3 fetch:3 5 fetch:3 fetch:3" + times(4, "10 backward:20") + "step:4", want: []string{
		"train data=12 forward=40 backward=80 optimizer=4 other=0", "train data=12 forward=45 backward=80 optimizer=4 other=0"}},
	{name: "pipeline, all forward passes first", script: times(2, times(4, "fetch:3 10")+times(4, "backward:20")+"step:4"+times(3, evalBatch)) + endOfPass, want: []string{
		"train data=12 forward=40 backward=80 optimizer=4 other=0", "3× " + evalRow,
		"train data=12 forward=40 backward=80 optimizer=4 other=0", "3× " + evalRow}},
	{name: "pipeline, one forward one backward", script: times(2, times(2, "fetch:3 10")+times(4, micro)+times(2, "backward:20")+"step:4"), want: []string{
		"2× train data=18 forward=60 backward=120 optimizer=4 other=0"}},
	{name: "evaluation before a pipeline that accumulates", script: times(2, times(2, times(4, "fetch:3 10")+times(4, "backward:20"))+"step:4"+times(5, evalBatch)) + endOfPass, want: []string{
		"train data=24 forward=80 backward=160 optimizer=4 other=0", "5× " + evalRow,
		"train data=24 forward=80 backward=160 optimizer=4 other=0", "5× " + evalRow}},
	{name: "slow pipeline that accumulates", script: times(2, times(2, times(8, "fetch:3 2000")+times(8, "backward:20"))+"step:4"), want: []string{
		"2× train data=48 forward=32000 backward=320 optimizer=4 other=0"}},

	{name: "compiled optimizer", script: times(40, markless) + endOfPass, want: []string{"40× train data=3 forward=10 backward=20 other=5"}},
	{name: "compiled optimizer, short run", script: times(3, markless), want: []string{
		"2× train data=3 forward=10 backward=20 other=5", "train data=3 forward=10 backward=20 other=0"}},
	{name: "compiled optimizer after an eager step", script: plain + times(40, markless) + endOfPass, want: []string{
		plainRow, "40× train data=3 forward=10 backward=20 other=5"}},
	{name: "compiled optimizer with accumulation", script: times(40, micro+micro+"5 zero"), want: []string{
		"40× train data=6 forward=20 backward=40 other=5"}},
	{name: "compiled optimizer with evaluation", script: times(40, markless) + times(1000, evalBatch) + markless + endOfPass, want: []string{
		"40× train data=3 forward=10 backward=20 other=5", "1000× " + evalRow, "train data=3 forward=10 backward=20 other=5"}},
	{name: "hand-written update with only fetches", script: times(1100, micro+"5") + endOfPass, want: []string{
		"1100× train data=3 forward=10 backward=20 other=5"}},
	{name: "backward passes alone", script: times(3, "10 backward:20"), want: []string{
		"train backward=20 other=0", "2× train forward=10 backward=20 other=0"}},

	{name: "graph replay", script: times(2, "fetch:3 1 replay 2 step:4 sync:30"), want: []string{
		"train data=3 optimizer=4 gpu_wait=0 graph=3 other=0", "train data=3 optimizer=4 gpu_wait=30 graph=3 other=0"}},
	{name: "graph replay with no DataLoader", script: times(3, "replay 2 step:4"), want: []string{"3× train optimizer=4 gpu_wait=0 graph=2 other=0"}},
	{name: "graphs inside forward and backward", script: "fetch:3 1 replay 9 backward{ 1 replay 19 }backward step:4", want: []string{
		"train data=3 forward=10 backward=20 optimizer=4 gpu_wait=0 other=0"}},

	{name: "waits come out of the phase around them", script: "fetch{ 1 sync:2 }fetch 4 sync:6 backward:20 sync:1 step{ sync:3 1 }step", want: []string{
		"train data=1 forward=4 backward=20 optimizer=1 gpu_wait=12 other=0"}},
	{name: "an autograd thread's wait", script: "fetch:3 10 backward{ 5 sync:12@2 3 }backward step:4", want: []string{
		"train data=3 forward=10 backward=8 optimizer=4 gpu_wait=12 other=0"}},
	{name: "a bystander's wait", script: "fetch:3 sync:10@3 backward{ 5 sync:12@3 3 }backward step:4", want: []string{
		"train data=3 forward=10 backward=20 optimizer=4 gpu_wait=0 other=0"}},
	{name: "comm", script: "fetch:3 10 backward{ 5 comm:15 }backward step:4" + plain, want: []string{
		"train data=3 forward=10 backward=5 optimizer=4 comm=15 other=0", "train data=3 forward=10 backward=20 optimizer=4 comm=0 other=1"}},

	{name: "adjacent writes are one checkpoint", script: plain + "2 save:30 5 save:20 3" + plain + plain, want: []string{
		unsavedRow, "train data=3 forward=10 backward=20 optimizer=4 checkpoint=55 other=6", unsavedRow}},
	{name: "a save's waits are its own", script: plain + "2 save:30 sync:4 1 save:20 3" + plain, want: []string{
		"train data=3 forward=10 backward=20 optimizer=4 gpu_wait=0 checkpoint=0 other=1", "train data=3 forward=10 backward=20 optimizer=4 gpu_wait=0 checkpoint=55 other=6"}},
	{name: "writes far apart", script: plain + "save:30 2000 save:20" + plain, want: []string{
		unsavedRow, "train data=3 forward=10 backward=20 optimizer=4 checkpoint=50 other=2001"}},
	{name: "a checkpoint with no DataLoader", script: "zero 10 backward:20 step:4 save:30 10 backward:20 step:4", want: []string{
		"train forward=10 backward=20 optimizer=4 checkpoint=0 other=0", "train forward=10 backward=20 optimizer=4 checkpoint=30 other=0"}},
	{name: "writes that stall nothing or fill a cache", script: "save:9" + plain + "fetch{ save:3 }fetch save:10@2 backward:20 1 step:4", stats: Stats{BackgroundSaves: 1}, want: []string{"2× " + plainRow}},
	{name: "a checkpoint ends an evaluation", script: plain + times(3, evalBatch) + "save:90" + plain + times(3, evalBatch) + "save:90", want: []string{
		plainRow, "3× eval data=3 forward=8 backward=0 optimizer=0 checkpoint=0 other=0", "train data=3 forward=10 backward=20 optimizer=4 checkpoint=90 other=1",
		"3× eval data=3 forward=8 backward=0 optimizer=0 checkpoint=0 other=0"}},
	{name: "evaluation that fetches one ahead", script: plain + "fetch:3" + times(3, evalBatch) + endOfPass + "8" + plain, want: []string{
		plainRow, "eval data=6 forward=8 backward=0 optimizer=0 other=0", "2× " + evalRow, "eval data=0.5 forward=8 backward=0 optimizer=0 other=0", plainRow}},

	{name: "bare step marks", script: times(4, "}row 10"), want: []string{"3× train other=10"}},
	{name: "declared phases", script: times(2, "make:3 5 make:3 pass:10 1 sync:7 }row"), want: []string{"2× train data=6 forward=10 gpu_wait=7 other=6"}},
	{name: "a long declared step with many batches", script: "}row" + times(2, times(40, "make:3 500")+"}row"), want: []string{"2× train data=120 other=20000"}},
	{name: "a step function overrides the updates", script: times(2, "7 row{"+plain+plain+"2 }row"), want: []string{
		"train data=6 forward=21 backward=40 optimizer=8 other=3", "train data=6 forward=21 backward=40 optimizer=8 other=10"}},
	{name: "a step function that calls itself", script: times(2, "row{ 1 row{ 2 }row 3 }row"), want: []string{"2× train other=6"}},
	{name: "evaluation between declared steps", script: plain + "}row" + times(3, evalBatch) + plain + "}row", want: []string{plainRow, "3× " + evalRow, plainRow}},
	{name: "a step mark inside a phase", script: "pass{ 4 }row 6 }pass 1 }row", want: []string{"train forward=4 other=0", "train forward=6 other=1"}},
	{name: "a gap in a declared step", script: "}row 5 }row 2 gap 9 }row 5 }row", stats: Stats{BrokenSteps: 1}, want: []string{"2× train other=5"}},
	{name: "steps on two threads", script: "row{ 5 row{@2 5 }row 5 }row@2 row{@2 10 }row@2", stats: Stats{ForeignMarks: 1}, want: []string{"train other=10", "train other=15"}},
	{name: "a server", script: times(3, "100 eval{ 5 eval{@2 5 }eval }eval@2"), stats: Stats{ForeignMarks: 3}, want: []string{"3× eval forward=10 backward=0 optimizer=0 other=0"}},
	{name: "an evaluation function", script: "zero 10 backward:20 step:4 2 eval{ 30 backward:5 }eval 10 backward:20 step:4", want: []string{
		"train forward=10 backward=20 optimizer=4 other=0", "eval forward=35 backward=0 optimizer=0 other=2", "train forward=10 backward=20 optimizer=4 other=0"}},
	{name: "an evaluation function with a loader", script: plain + "eval{" + times(3, evalBatch) + endOfPass + "}eval" + plain, want: []string{
		plainRow, "2× " + evalRow, "eval data=3.5 forward=8 backward=0 optimizer=0 other=0", plainRow}},
	{name: "the next batch is made before the backward pass", script: "make:3" + times(3, "10 make:3 backward:20 step:4"), want: []string{
		"train data=6 forward=10 backward=20 optimizer=4 other=0", "2× train data=3 forward=10 backward=20 optimizer=4 other=0"}},
	{name: "joining in the middle of a step", script: "join" + micro + "step:4" + times(2, micro+micro+"step:4"), want: []string{
		"2× train data=6 forward=20 backward=40 optimizer=4 other=0"}},

	{name: "a gap drops the open step", script: plain + "fetch:3 5 gap 50" + plain, stats: Stats{BrokenSteps: 1}, want: []string{"2× " + plainRow}},
	{name: "a gap drops the rest of its step", script: plain + "fetch:3 5 gap 5 backward:20 step:4" + plain, stats: Stats{BrokenSteps: 1}, want: []string{"2× " + plainRow}},
	{name: "a gap in accumulation", script: micro + plain + "fetch:3 gap 5" + plain + micro + plain, stats: Stats{BrokenSteps: 1}, want: []string{
		"2× train data=6 forward=20 backward=40 optimizer=4 other=1"}},
	{name: "a gap inside the optimizer", script: plain + micro + "step{ gap 4 }step" + plain, stats: Stats{BrokenSteps: 1}, want: []string{"2× " + plainRow}},
	{name: "a gap between a GAN's updates", script: gan + micro + "step:4 gap 5 backward:6 step:2" + gan, stats: Stats{BrokenSteps: 1}, want: []string{
		"2× train data=3 forward=15 backward=26 optimizer=6 other=0"}},
	{name: "a gap before training", script: "gap 5 zero 10 backward:20 step:4", want: []string{"train forward=10 backward=20 optimizer=4 other=0"}},
	{name: "too many spans", script: times(200, micro) + "step:4", stats: Stats{DroppedSpans: 601}, want: []string{
		"train data=600 forward=2000 backward=4000 optimizer=4 other=0"}},
}

func TestRules(t *testing.T) {
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			events := play(rule.script)
			for mode, stream := range map[string][]event.Event{"without ticks": events, "with ticks": ticking(events)} {
				rows, stats := build(stream)
				checkInvariants(t, stream, rows)
				if got := describe(rows.Steps); !slices.Equal(got, rule.want) {
					t.Errorf("%s, got:\n%s\nwant:\n%s", mode, strings.Join(got, "\n"), strings.Join(rule.want, "\n"))
				}
				if stats != rule.stats {
					t.Errorf("%s, got %+v, want %+v", mode, stats, rule.stats)
				}
			}
		})
	}
}

func TestStepsReachTheWriterInTime(t *testing.T) {
	const stall = " 60000 "
	for name, c := range map[string]struct {
		script string
		// exempt leading rows wait until the shape of the loop is known.
		exempt int64
	}{
		"plain loop":                   {script: times(3, plain) + stall},
		"slow loop":                    {script: times(3, "fetch:3 9000 backward:9000 step:4 9000")},
		"no DataLoader":                {script: times(3, "9000 backward:9000 step:4") + stall},
		"closure with no DataLoader":   {script: times(3, "step{ 9000 backward:9000 4 }step") + stall, exempt: 1},
		"GAN":                          {script: times(3, gan) + stall},
		"long evaluation":              {script: plain + times(3000, evalBatch) + plain},
		"evaluation amid accumulation": {script: plain + micro + times(3000, evalBatch) + plain},
		"compiled optimizer, stalled":  {script: times(40, markless) + "fetch{" + stall, exempt: zeroedCyclesForProof},
		"compiled optimizer":           {script: times(40, markless) + times(3000, evalBatch) + times(2, markless), exempt: zeroedCyclesForProof},
	} {
		t.Run(name, func(t *testing.T) {
			b, seen := NewBuilder(origin, epoch), 0
			for _, e := range ticking(play(c.script)) {
				b.Add(e)
				for _, s := range b.Take().Steps {
					seen++
					if late := e.Time - int64(s.Start.Sub(epoch)) - s.DurationNS; late > 6000*ms && (s.Kind == trace.Eval || s.Step >= c.exempt) {
						t.Fatalf("%s step %d came %s ms after its end", s.Kind, s.Step, millis(late))
					}
				}
			}
			if seen < 3 {
				t.Errorf("only %d steps", seen)
			}
		})
	}
}

func TestAutogradWaitReportedJustAfterBackwardEnds(t *testing.T) {
	events := play(times(2, "fetch:3 10 backward{ 5 comm:15@2 }backward step:4"))
	wait := slices.IndexFunc(events, func(e event.Event) bool { return e.Kind == event.Blocked })
	events[wait], events[wait+1] = events[wait+1], events[wait]
	rows, _ := build(events)
	equal(t, describe(rows.Steps), "2× train data=3 forward=10 backward=5 optimizer=4 comm=15 other=0")
}

func TestBackwardCallsAndSynchronized(t *testing.T) {
	rows, _ := build(play(plain + micro + "backward{ sync:1 backward:5 }backward step:4" + plain))
	s := rows.Steps
	equal(t, []int32{s[0].BackwardCalls, s[1].BackwardCalls, s[2].BackwardCalls}, 1, 2, 1)
	if s[0].Synchronized != nil {
		t.Error("synchronized is not null before any sign of CUDA")
	}
	equal(t, []bool{*s[1].Synchronized, *s[2].Synchronized}, true, false)
}

func TestSpansFollowThePhases(t *testing.T) {
	rows, _ := build(play("100 fetch:3 4 sync:6 backward:20 1 step:4"))
	var got []string
	for _, s := range rows.Spans {
		got = append(got, s.Name+" "+millis(int64(s.Start.Sub(epoch)))+"+"+millis(s.DurationNS))
	}
	equal(t, got, "data 100+3", "forward 103+4", "gpu_wait 107+6", "backward 113+20", "other 133+1", "optimizer 134+4")
}

func TestProcessesAreKeptApart(t *testing.T) {
	events := []event.Event{{Kind: event.Start, PID: 200, Rank: new(int32(3))}}
	for _, e := range play(times(2, plain)) {
		twin := e
		twin.PID = 200
		events = append(events, e, twin)
	}
	rows, _ := build(events)
	checkInvariants(t, events, rows)
	equal(t, describe(rows.Steps), "4× "+plainRow)
	for _, s := range rows.Steps {
		if s.Origin != origin || (s.PID == 200) != (s.Rank != nil && *s.Rank == 3) {
			t.Errorf("wrong process: %+v", s.Process)
		}
	}
}

func equal[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestEpochsAndStretchesAreMarked(t *testing.T) {
	pass := times(4, plain) + endOfPass
	rows, _ := build(play("use:1" + pass + "iter:1" + pass + "iter:1 use:2" + pass))
	var epochs, stretches []int64
	for i, s := range rows.Steps {
		if *s.StartsEpoch {
			epochs = append(epochs, s.Step)
		}
		if i > 0 && *s.Stretch != *rows.Steps[i-1].Stretch {
			stretches = append(stretches, s.Step)
		}
	}
	if !slices.Equal(epochs, []int64{4, 8}) || !slices.Equal(stretches, []int64{8}) {
		t.Errorf("epochs start at %v, and stretches at %v", epochs, stretches)
	}
}
