//go:build linux && cgo

package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
)

var (
	everyWay = []string{cases.User, cases.Root, cases.EBPF}
	// eachSourceAlone has the hook with no probes, and the probes with no hook.
	eachSourceAlone = []string{cases.User, cases.EBPF}
)

// runLoops runs a case whose arguments are the names of its loops.
func runLoops(t *testing.T, name, way string) *invocation {
	t.Helper()
	run := liveCase(t, name, way).finish(0)
	run.wantSaid(map[bool]string{true: "probes = python hook", false: "probes = ebpf"}[way == cases.User])
	run.recorded().WantLoops(t, way, cases.All()[name].Args)
	if lost := run.report().Losses; len(lost) > 0 {
		t.Errorf("losses: %v", lost)
	}
	return run
}

func TestLoopsAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	for name, ways := range map[string][]string{"loops": everyWay, "loops-on-oldest-pytorch": eachSourceAlone} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var compiled sync.Map
			inEachWay(t, ways, func(t *testing.T, way string) {
				run := runLoops(t, name, way)
				compiled.Store(way, regexp.MustCompile(`compiled \d.*`).FindAllString(run.stdout.String(), -1))
				if way == cases.User {
					run.wantSaid("call latencies, gpu_wait and comm: they need eBPF", "CAP_BPF")
				}
			})
			t.Cleanup(func() {
				with, hookRan := compiled.Load(cases.User)
				without, probesRan := compiled.Load(cases.EBPF)
				if hookRan && probesRan && (fmt.Sprint(with) != fmt.Sprint(without) || fmt.Sprint(with) == "[]") {
					t.Errorf("with the hook, Dynamo %v\nand without it %v", with, without)
				}
			})
		})
	}
}

func TestTwoRanksUnderTorchrun(t *testing.T) {
	t.Parallel()
	inEachWay(t, eachSourceAlone, func(t *testing.T, way string) { runLoops(t, "parallel-loops", way) })
}

func TestLightningAndTheTransformersTrainer(t *testing.T) {
	t.Parallel()
	inEachWay(t, eachSourceAlone, func(t *testing.T, way string) {
		// Whichever row each trainer's save went to, it is no shorter than the sleep planted in it.
		runLoops(t, "trainers", way).wantRows("SELECT count(DISTINCT pid) FROM steps WHERE checkpoint_ns >= 38e6", "2")
	})
}

func TestRanksThatAScriptStartsAreToldApart(t *testing.T) {
	t.Parallel()
	run := liveCase(t, "spawn", cases.User).finish(0)
	run.recorded()
	run.wantRows("SELECT rank, world_size, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "0,2,40", "1,2,40")
	run.wantRows("SELECT min(probe_cost_ns) >= 0 FROM steps", "true")
	part := output(t, exec.Command(binary, "report", "--rank", "1", "--steps", "9:16", run.runDir()))
	wantPhrases(t, string(part), "only on rank 1, steps 9 to 15", "7 steps")
}

func TestEachModelOfASweepIsAStretch(t *testing.T) {
	t.Parallel()
	run := liveCase(t, "sweep", cases.User).finish(0)
	run.recorded().Want(t, cases.Answer{"steps.total": 100.0, "steps.stretches": []any{0.0, 20.0, 40.0, 60.0, 80.0}})
}

func TestPhaseFlagMarksALoopWithItsOwnPlumbing(t *testing.T) {
	t.Parallel()
	inEachWay(t, eachSourceAlone, func(t *testing.T, way string) {
		run := liveCase(t, "own-plumbing", way).finish(0)
		recorded := run.recorded()
		recorded.WantLoops(t, way, []string{"nano"})
		recorded.Want(t, cases.Answer{"steps.eval.total": 9.0})
		run.wantSaid("--phase step=absent:step: no call to that function was seen", "held training up 3 times")
	})
}

func TestPhaseFlagGivesTheProbesTheStallForAnAsynchronousCheckpoint(t *testing.T) {
	t.Parallel()
	// With that phase marked, they see as much as they do beside the hook.
	liveCase(t, "marked-async-save", cases.EBPF).finish(0).recorded().WantLoops(t, cases.Root, []string{"async_save"})
}

func TestAPhaseThatOnlyWorkersCallSaysSo(t *testing.T) {
	t.Parallel()
	run := liveCase(t, "spawned-download", cases.Root,
		"--phase", "data=__main__:Items.__getitem__", "--range", "__main__:absent").finish(0)
	run.recorded().Want(t, cases.Answer{"steps.total": 50.0})
	run.wantSaid("--phase data=__main__:Items.__getitem__: only a loader's workers call that function",
		"--range __main__:Items.__getitem__", "--range __main__:absent: no call to that function was seen")
	run.wantRows(`SELECT count(*), min(duration_ns) >= 70e6, count(*) FILTER (pid IN (SELECT pid FROM steps))
		FROM spans WHERE name = '__main__:download' AND kind = 'range'`, "50,true,0")
	run.wantRows(`SELECT DISTINCT role, phase FROM stacks
		WHERE list_contains(functions, 'download') AND step IS NOT NULL`, "worker,data")

	exported, err := pprof.ParseData(output(t, exec.Command(binary, "export", "--format", "pprof", run.runDir())))
	if err != nil {
		t.Fatal(err)
	}
	wantPhrases(t, exported.String(), "download", "cpu.py:")
}

func TestStrippedLibtorch(t *testing.T) {
	t.Parallel()
	for _, environment := range []string{"OLDEST_TORCH", "TORCH"} {
		t.Run(strings.ToLower(environment), func(t *testing.T) {
			t.Parallel()
			c := cases.All()["loops"]
			c.Python, c.Args = environment, []string{"ranges", "torch_save"}
			run := prepareCase(t, c, cases.EBPF)
			afterMounting(t, run.Cmd, fmt.Sprintf(`library=$(realpath '%s'); strip -o stripped "$library"
				nm stripped 2>&1 | grep -q 'no symbols'; mount --bind stripped "$library"`,
				installed(t, "GPUPROF_TEST_"+environment, "lib/libtorch_cpu.so")))
			recorded := run.finish(0).recorded()
			recorded.WantLoops(t, cases.EBPF, c.Args)
			recorded.Want(t, cases.Answer{"overhead.unsampled_over_budget": false})
		})
	}
}

func TestAPyTorchWithoutItsMarksIsReportedAsSuch(t *testing.T) {
	t.Parallel()
	dir := openDir(t)
	writeFiles(t, dir, map[string]string{"torch.py": "__version__ = '9.0'", "empty.c": "void nothing(void) {}"})
	output(t, shell(dir, "gcc -shared -o libtorch_cpu.so empty.c; chmod a+r *"))
	job := fmt.Sprintf(`import ctypes, sys
sys.path[:0] = %q, sys.argv[1]
import torch
ctypes.CDLL(%q)
from recorder import await_recorder
await_recorder()`, dir, dir+"/libtorch_cpu.so")
	throughEachSource(t, func(t *testing.T, profile profiler, by sources) {
		said := "PyTorch 9.0 lacks its marks"
		if by.probes {
			said = "it lacks the marks of PyTorch 2. Remedy: use --probes python"
		}
		profile("--", python(t), "-c", job, script(t, "")).wantSaid(said)
	})
}
