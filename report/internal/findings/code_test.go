package findings_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestWhatFindingsPointAt(t *testing.T) {
	t.Parallel()
	// With the hook alone, a wait for the card is in the phase around it.
	unprobed := func(row *trace.Step) {
		row.GPUWaitNS, row.Synchronized, row.OptimizerNS, row.OtherNS = nil, nil, new(Ms), new(47*Ms)
	}
	chores := func(row *trace.Step) { row.GPUWaitNS, row.OptimizerNS, row.OtherNS = new(100*Us), new(Ms), new(47*Ms) }
	const loader = "main train:10 __next__@torch/utils/data/dataloader.py _get_data@torch/utils/data/dataloader.py"
	const worker = "_worker_loop@torch/utils/data/_utils/worker.py"
	for name, c := range map[string]struct {
		job    Planted
		stacks []trace.Stack
		want   string
	}{
		"an .item() that no probe sees": {
			Planted{Step: unprobed, NoCard: true}, []trace.Stack{Stack("other", "running", "main train:14")}, "",
		},
		"the same, where waits sleep": {
			Planted{Step: unprobed, NoCard: true}, []trace.Stack{Stack("other", "", "main train:14")}, "",
		},
		"the same, in a framework's loop": {
			Planted{Step: unprobed, NoCard: true}, []trace.Stack{Stack("other", "running", "main train:16 fit@trainer/loop.py")}, "",
		},
		"the same, as a logger reads the loss": {
			Planted{Step: unprobed, NoCard: true}, []trace.Stack{Stack("other", "running", "main train:17 log@wandb/run.py")}, "",
		},
		"logging that the busy card hides": {
			Planted{Step: chores}, []trace.Stack{Stack("other", "running gil", "main train:15 log:30")}, "",
		},
		"logging while the card idles": {
			Planted{Step: chores, Card: Busy(45)}, []trace.Stack{Stack("other", "running gil", "main train:15 log:30")}, "slow_code log:30",
		},
		"several small chores under one function": {
			Planted{Step: chores, Card: Busy(45)},
			[]trace.Stack{
				Stack("other", "running gil", "main train:15 log:30 a"), Stack("other", "running gil", "main train:15 log:30 b"),
				Stack("other", "running gil", "main train:15 log:31 c"),
			},
			"slow_code log:30",
		},
		"a logger under a framework's loop": {
			Planted{Step: chores, Card: Busy(45)},
			[]trace.Stack{Stack("other", "", "main train:16 fit@trainer/loop.py post@requests/api.py")}, "slow_code train:16",
		},
		"many synchronizes": {
			Planted{Syncs: 30, Card: Busy(60)}, []trace.Stack{Stack("gpu_wait", "running", "main train:13 accuracy:40")}, "too_many_syncs accuracy:40",
		},
		"a library's transform": {
			Planted{Step: Starved, Card: Busy(45)},
			[]trace.Stack{
				Stack("data", "", loader), Stack("data", "worker", worker),
				Stack("data", "worker running", worker+" __getitem__@torchvision/folder.py blur@torchvision/transforms.py"),
			},
			"input_bound blur:1",
		},
	} {
		var got []string
		for _, f := range FiguresOf(t, WithStacks(c.job.Summary(), c.stacks...)).Findings {
			if f.Where != nil {
				f.ID += fmt.Sprint(" ", f.Where.Function, ":", f.Where.Line)
			}
			got = append(got, f.ID)
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAModelsRareStacksAreStillTheModel(t *testing.T) {
	t.Parallel()
	summary := WithStacks(Planted{NoCard: true}.Summary())
	for n := range 6000 {
		summary.Add(trace.Rows{Stacks: []trace.Stack{
			Stack("forward", "running gil", fmt.Sprintf("main train:16 fit@trainer/loop.py forward@models/net.py op%d@models/net.py", n)),
		}})
	}
	if findings := FiguresOf(t, summary).Findings; len(findings) > 0 {
		t.Errorf("%+v", findings)
	}
}
