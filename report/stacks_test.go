package report_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// seen is 100 samples from steps 64 to 199. A frame is FUNCTION:LINE in train.py, or FUNCTION@FILE in site-packages.
// The state has any of the words running, gil, gc, slow and worker.
func seen(phase, state, frames string) trace.Stack {
	row := trace.Stack{
		Process: process("node1", 0), Role: trace.MainThread, StepKind: new(trace.Train), Step: new(int64(64)), LastStep: new(int64(199)),
		Steps: 50, Phase: phase, Count: 100, SampledNS: s, Running: new(strings.Contains(state, "running")),
		HoldsGIL: strings.Contains(state, "gil"), InGC: strings.Contains(state, "gc"), Slow: strings.Contains(state, "slow"),
	}
	row.TrainerPID = row.PID
	if strings.Contains(state, "worker") {
		row.Role = trace.WorkerThread
	}
	for frame := range strings.FieldsSeq(frames) {
		function, file, line := frame, "/home/a/train.py", int64(1)
		if name, library, isLibrary := strings.Cut(frame, "@"); isLibrary {
			function, file = name, "/env/site-packages/"+library
		} else if name, number, hasLine := strings.Cut(frame, ":"); hasLine {
			function = name
			_, _ = fmt.Sscan(number, &line)
		}
		row.Functions, row.Files, row.Lines = append(row.Functions, function), append(row.Files, file), append(row.Lines, line)
	}
	return row
}

func withStacks(summary *report.Summary, rows ...trace.Stack) *report.Summary {
	summary.Add(trace.Rows{Stacks: append(rows,
		seen("backward", "running", "main train:12 backward@torch/_tensor.py"),
		seen("forward", "running", "main train:11 _call_impl@torch/nn/modules/module.py forward:3"))})
	return summary
}

func TestWhatFindingsPointAt(t *testing.T) {
	// With the hook alone, a wait for the card is in the phase around it.
	unprobed := func(row *trace.Step) {
		row.GPUWaitNS, row.Synchronized, row.OptimizerNS, row.OtherNS = nil, nil, new(ms), new(47*ms)
	}
	chores := func(row *trace.Step) { row.GPUWaitNS, row.OptimizerNS, row.OtherNS = new(100*us), new(ms), new(47*ms) }
	const loader = "main train:10 __next__@torch/utils/data/dataloader.py _get_data@torch/utils/data/dataloader.py"
	const worker = "_worker_loop@torch/utils/data/_utils/worker.py"
	for name, c := range map[string]struct {
		job    planted
		stacks []trace.Stack
		want   string
	}{
		"an .item() that no probe sees": {
			planted{step: unprobed, noCard: true}, []trace.Stack{seen("other", "running", "main train:14")}, "",
		},
		"the same, where waits sleep": {
			planted{step: unprobed, noCard: true}, []trace.Stack{seen("other", "", "main train:14")}, "",
		},
		"the same, in a framework's loop": {
			planted{step: unprobed, noCard: true}, []trace.Stack{seen("other", "running", "main train:16 fit@trainer/loop.py")}, "",
		},
		"the same, as a logger reads the loss": {
			planted{step: unprobed, noCard: true}, []trace.Stack{seen("other", "running", "main train:17 log@wandb/run.py")}, "",
		},
		"logging that the busy card hides": {
			planted{step: chores}, []trace.Stack{seen("other", "running gil", "main train:15 log:30")}, "",
		},
		"logging while the card idles": {
			planted{step: chores, card: busy(45)}, []trace.Stack{seen("other", "running gil", "main train:15 log:30")}, "host_bound log:30, slow_code log:30",
		},
		"several small chores under one function": {
			planted{step: chores, card: busy(45)},
			[]trace.Stack{
				seen("other", "running gil", "main train:15 log:30 a"), seen("other", "running gil", "main train:15 log:30 b"),
				seen("other", "running gil", "main train:15 log:31 c"),
			},
			"host_bound log:30, slow_code log:30",
		},
		"a logger under a framework's loop": {
			planted{step: chores, card: busy(45)},
			[]trace.Stack{seen("other", "", "main train:16 fit@trainer/loop.py post@requests/api.py")}, "host_bound train:16, slow_code train:16",
		},
		"many synchronizes": {
			planted{syncs: 30, card: busy(60)}, []trace.Stack{seen("gpu_wait", "running", "main train:13 accuracy:40")}, "too_many_syncs accuracy:40",
		},
		"a library's transform": {
			planted{step: starved, card: busy(45)},
			[]trace.Stack{
				seen("data", "", loader), seen("data", "worker", worker),
				seen("data", "worker running", worker+" __getitem__@torchvision/folder.py blur@torchvision/transforms.py"),
			},
			"input_bound blur:1",
		},
	} {
		var got []string
		for _, f := range figuresOf(t, withStacks(c.job.summary(), c.stacks...)).Findings {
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

func TestSharesFollowTheMarksHoweverTheSamplesFell(t *testing.T) {
	few := seen("gpu_wait", "running", "main train:13")
	few.Count, few.SampledNS = 1, ms
	warmup := seen("gpu_wait", "running", "main first:1")
	warmup.Step, warmup.LastStep = new(int64(0)), new(int64(0))
	r := figuresOf(t, withStacks(planted{}.summary(), few, warmup))
	first, last := r.Hotspots[0], r.Hotspots[len(r.Hotspots)-1]
	if first.Line != 13 || first.SharePct < 46 || first.SharePct > 48 || last.Function != "first" || last.Phase != "warmup" {
		t.Errorf("%+v", r.Hotspots)
	}
}

func TestEndlessStacksTakeBoundedRoomAndReadBackAlike(t *testing.T) {
	var rows trace.Rows
	l := newLoop("node1", 0).train(times(200, 100*ms)...)
	for n := range 30_000 {
		rows.Stacks = append(rows.Stacks, seen("forward", "running", fmt.Sprintf("main train:%d f@lib/a.py g%d@lib/a.py h@lib/a.py", n%2, n)))
	}
	rows.Steps = l.rows
	live := report.New()
	live.Add(rows)
	live.AddManifest(manifest("node1"))
	if size := len(live.Snapshot()); size > 500_000 {
		t.Errorf("the summary takes %d bytes", size)
	}
	if h := figuresOf(t, live).Hotspots; len(h) != 2 || h[0].Samples != 1_500_000 {
		t.Errorf("%+v", h)
	}
	if loaded := load(t, record(t, t.TempDir(), manifest("node1"), rows)); !bytes.Equal(jsonOf(t, loaded), jsonOf(t, live)) {
		t.Error("the rows give other figures when they are read back")
	}
}

func TestAFunctionsNameStaysText(t *testing.T) {
	summary := withStacks(planted{}.summary(), seen("gpu_wait", "running", "main <script>\x1b[2J|*x*"))
	var page, markdown bytes.Buffer
	must(t, summary.WriteHTML(&page))
	must(t, summary.WriteMarkdown(&markdown))
	if all := page.String() + markdown.String(); strings.Contains(all, "<script>") || !strings.Contains(page.String(), "&lt;script&gt;") {
		t.Error("it became markup")
	}
	if text := textOf(t, summary); strings.Contains(text, "\x1b") || !strings.Contains(text, "<script>") {
		t.Errorf("%q", text)
	}
}

func TestAModelsRareStacksAreStillTheModel(t *testing.T) {
	summary := withStacks(planted{noCard: true}.summary())
	for n := range 6000 {
		summary.Add(trace.Rows{Stacks: []trace.Stack{
			seen("forward", "running gil", fmt.Sprintf("main train:16 fit@trainer/loop.py forward@models/net.py op%d@models/net.py", n)),
		}})
	}
	if findings := figuresOf(t, summary).Findings; len(findings) > 0 {
		t.Errorf("%+v", findings)
	}
}
