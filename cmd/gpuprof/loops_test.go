//go:build linux && cgo

package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A loop's expectation has its rows of each kind, and the milliseconds planted in each of their phases.
// A phase that it leaves out must be null, or for other, next to nothing. "*" allows anything.
// A phase that the job timed must be what it timed. Any other may be as late as the job found its steps to be.
type expectations map[string]string

const (
	plainPhases = "data=12 forward=8 backward=20 optimizer=10"
	plainSteps  = "train 12 " + plainPhases
	evalPhases  = "data=12 forward=8 backward=0 optimizer=0"
)

var phaseColumns = strings.Fields("data forward backward optimizer comm gpu_wait graph checkpoint other")

func (want expectations) names() []string { return slices.Sorted(maps.Keys(want)) }

// check goes by the lines in which the job gave each loop's pid.
func (want expectations) check(t *testing.T, run *invocation) {
	t.Helper()
	seen := map[string]bool{}
	for _, match := range regexp.MustCompile(`loop (\w+) (\d+)`).FindAllStringSubmatch(run.stdout.String(), -1) {
		seen[match[1]] = true
		run.wantLoop(match[1], "pid = "+match[2], want[match[1]])
	}
	if len(seen) != len(want) {
		t.Errorf("only these loops ran: %v", seen)
	}
	if lost := run.report().Losses; len(lost) > 0 {
		t.Errorf("losses: %v", lost)
	}
	run.wantPhasesToAddUp()
}

func (i *invocation) wantLoop(name, filter, want string) {
	i.t.Helper()
	medians := "median(" + strings.Join(phaseColumns, "_ns) / 1e6, median(") + "_ns) / 1e6"
	// Few steps save, so a checkpoint's median is of those that do.
	medians = strings.Replace(medians, "checkpoint_ns", "nullif(checkpoint_ns, 0)", 1)
	got := i.query("SELECT kind, count(*), " + medians + " FROM steps WHERE " + filter + " GROUP BY kind ORDER BY kind DESC")
	steps, _ := strconv.ParseFloat(strings.Fields(want)[1], 64)
	_, pid, _ := strings.Cut(filter, "pid = ")
	late := i.lateMS(pid, steps)
	var timed []string
	for _, phase := range phaseColumns {
		training, _, _ := strings.Cut(want, ";")
		if own := i.timedMS(pid, phase); own != nil && !strings.Contains(training, phase+"=*") {
			i.wantPhaseAsTimed(name, filter, phase, own)
			timed = append(timed, phase)
		}
	}
	isMatch := func(row, want string) bool { return matches(row, want, late, timed) }
	if !slices.EqualFunc(strings.Split(got, "\n"), strings.Split(want, "; "), isMatch) {
		i.t.Errorf("%s has kind, rows and %v of\n%s\nwant %s, late by %.1f ms", name, phaseColumns, got, want, late)
	}
}

func matches(row, want string, late float64, timed []string) bool {
	got, wanted := strings.Split(row, ","), strings.Fields(want)
	if len(got) != 2+len(phaseColumns) || !slices.Equal(got[:2], wanted[:2]) {
		return false
	}
	planted := map[string]string{"other": "0"}
	for _, pair := range wanted[2:] {
		phase, ms, _ := strings.Cut(pair, "=")
		planted[phase] = ms
	}
	for n, phase := range phaseColumns {
		median, errNull := strconv.ParseFloat(got[2+n], 64)
		ms, errAbsent := strconv.ParseFloat(planted[phase], 64)
		// A sleep is never short, and the work around it takes a while on a busy machine.
		most := max(1.3*ms, ms+5, ms+late)
		if got[0] == "train" && slices.Contains(timed, phase) {
			most = median // It has been held to the job's clock.
		}
		if planted[phase] != "*" && ((errNull == nil) != (errAbsent == nil) || median < 0.95*ms || median > most) {
			return false
		}
	}
	return true
}

func singleLoops(by sources) expectations {
	loops := expectations{
		"accumulation":        "train 12 data=36 forward=24 backward=60 optimizer=10",
		"two_optimizers":      "train 12 data=12 forward=8 backward=20 optimizer=20",
		"gan":                 "train 12 data=12 forward=24 backward=60 optimizer=20",
		"evaluation":          plainSteps + "; eval 10 " + evalPhases,
		"inference":           "eval 12 " + evalPhases,
		"torch_save":          plainSteps + " checkpoint=80",
		"distributed_save":    plainSteps + " checkpoint=80 other=*",
		"async_save":          plainSteps + " comm=* other=*",
		"thread_save":         plainSteps,
		"chunked_loss":        "train 12 data=12 forward=8 backward=40 optimizer=10",
		"pipeline":            "train 12 data=48 forward=32 backward=80 optimizer=10",
		"no_loader":           "train 12 forward=8 backward=20 optimizer=10",
		"prefetch":            "train 12 forward=8 backward=20 optimizer=10",
		"persistent_workers":  "train 12 data=* forward=8 backward=20 optimizer=10",
		"respawned_workers":   "train 12 data=* forward=8 backward=20 optimizer=10",
		"scaler":              plainSteps,
		"recompute_reentrant": "train 12 data=12 forward=8 backward=28 optimizer=10",
		"recompute_in_place":  "train 12 data=12 forward=8 backward=28 optimizer=10",
		"compiled_model":      plainSteps,
		"compiled_optimizer":  "train 12 data=12 forward=8 backward=20 other=10",
		"ranges":              plainSteps + " other=5",
	}
	if by.hook {
		loops["async_save"] = plainSteps + " checkpoint=40"
	}
	if by.hook && by.probes {
		loops["async_save"] += " comm=*"
	}
	return loops
}

func TestLoopsAsPeopleWriteThem(t *testing.T) {
	for variable, only := range map[string]string{
		"GPUPROF_TEST_TORCH":        "",
		"GPUPROF_TEST_OLDEST_TORCH": "compiled_model compiled_optimizer ranges torch_save distributed_save async_save",
	} {
		var compiled sync.Map
		throughEachSource(t, func(t *testing.T, profile profiler, by sources) {
			loops := singleLoops(by)
			maps.DeleteFunc(loops, func(name, _ string) bool { return only != "" && !slices.Contains(strings.Fields(only), name) })
			run := profile(append([]string{"--", installed(t, variable, "bin/python"), script(t, "loops.py")}, loops.names()...)...)
			loops.check(t, run)
			compiled.Store(by, regexp.MustCompile(`compiled \d.*`).FindAllString(run.stdout.String(), -1))

			run.wantRows(`SELECT name, count(*), count(DISTINCT step), round(median(duration_ns) / 5e6)::INT IN (1, 2, 9, 10) FROM spans
				WHERE kind = 'range' AND name != 'scripted' GROUP BY ALL ORDER BY ALL`, "decorated,12,12,true", "forward,12,12,true", "whole step,12,12,true")
			run.wantSaid("Named ranges", "whole step 12", "Checkpoints held training up")
			if !by.probes {
				run.wantSaid("call latencies, gpu_wait and comm: they need eBPF", "CAP_BPF")
			} else if !by.hook {
				run.wantSaid("the stall for asynchronous checkpoints", "--phase checkpoint=torch.distributed.checkpoint:async_save")
			}
		})
		with, _ := compiled.Load(sources{hook: true})
		if without, _ := compiled.Load(sources{probes: true}); fmt.Sprint(with) != fmt.Sprint(without) || fmt.Sprint(with) == "[]" {
			t.Errorf("with the hook, Dynamo %v\nand without it %v", with, without)
		}
	}
}

func TestTwoRanksUnderTorchrun(t *testing.T) {
	throughEachSource(t, func(t *testing.T, profile profiler, by sources) {
		// A rank's wait for the other is comm to the probes, and part of the phase around it to the hook.
		comm := map[bool]string{true: " comm=*"}[by.probes]
		loops := expectations{
			"ddp":      plainSteps + comm,
			"fsdp":     plainSteps + comm,
			"schedule": "train 12 data=12 forward=16 backward=40 optimizer=10" + comm,
		}
		alone.Lock() // Four ranks would crowd two cores.
		defer alone.Unlock()
		run := profile(append([]string{"--", python(t), "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", fmt.Sprint(freePort(t)), script(t, "ranks.py")}, loops.names()...)...)
		loops.check(t, run)
		run.wantRows("SELECT rank, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "0,36", "1,36")
		run.wantRows("SELECT count(*), min(count), max(count) FROM spans WHERE kind = 'framework' AND name = 'FSDP::all_gather' AND step BETWEEN 1 AND 8", "16,2,2")
		run.wantRows("SELECT DISTINCT step, name FROM spans WHERE kind = 'framework_sample' AND name LIKE 'FSDP::pre_forward (%'", "8,FSDP::pre_forward (layer)")
	})
}

var alone sync.Mutex

func TestLightningAndTheTransformersTrainer(t *testing.T) {
	const accumulated = "train 12 data=24 forward=16 backward=40 optimizer=10 checkpoint=40 other=*; eval 10 " + evalPhases + " checkpoint=*"
	loops := expectations{"with_lightning": accumulated, "with_transformers": strings.Replace(accumulated, "forward=8", "forward=60", 1)}
	throughEachSource(t, func(t *testing.T, profile profiler, by sources) {
		run := profile(append([]string{"--", installed(t, "GPUPROF_TEST_FRAMEWORKS", "bin/python"), script(t, "trainers.py")}, loops.names()...)...)
		loops.check(t, run)
		if by.hook {
			run.wantRows("SELECT name, count(*) FROM metrics WHERE name = 'loss' OR name = 'train_loss' AND step < 11 GROUP BY ALL ORDER BY ALL", "loss,3", "train_loss,2")
			if total := run.report().Job.TotalSteps; total != 12 {
				t.Errorf("the total is %d", total)
			}
		}
	})
}

func TestPhaseFlagMarksALoopWithItsOwnPlumbing(t *testing.T) {
	throughEachSource(t, func(t *testing.T, profile profiler, _ sources) {
		run := profile("--phase", "data=__main__:get_batch", "--phase", "eval=__main__:estimate_loss,checkpoint=__main__:Saver.write", "--phase", "step=absent:step",
			"--", installed(t, "GPUPROF_TEST_OLDEST_TORCH", "bin/python"), script(t, "nano.py"))
		run.wantLoop("nano.py", "true", plainSteps+" checkpoint=40; eval 9 "+evalPhases+" checkpoint=*")
		run.wantSaid("--phase step=absent:step: no call to that function was seen", "held training up 3 times")
	})
}

func TestPhaseFlagGivesTheProbesTheStallForAnAsynchronousCheckpoint(t *testing.T) {
	run := profile(t, []string{"GLOO_SOCKET_IFNAME=lo"}, "--phase", "checkpoint=torch.distributed.checkpoint:async_save", "--", python(t), script(t, "loops.py"), "async_save")
	expectations{"async_save": plainSteps + " checkpoint=40 comm=*"}.check(t, run)
}

func TestStrippedLibtorch(t *testing.T) {
	onEachPyTorch(t, func(t *testing.T, python string) {
		t.Parallel()
		run := profiling(t, nil, "--", python, script(t, "loops.py"), "ranges", "torch_save")
		afterMounting(t, run.Cmd, fmt.Sprintf(`library=$(realpath '%s'/../lib/libtorch_cpu.so); strip -o stripped "$library"
			nm stripped 2>&1 | grep -q 'no symbols'; mount --bind stripped "$library"`, strings.TrimSuffix(python, "/python")))
		loops := singleLoops(sources{probes: true})
		expectations{"ranges": loops["ranges"], "torch_save": loops["torch_save"]}.check(t, run.finish(0))
		run.wantRows("SELECT name, count(*) FROM spans WHERE kind = 'range' AND name != 'scripted' GROUP BY ALL ORDER BY ALL", "decorated,12", "forward,12", "whole step,12")
		if overhead := run.report().Overhead; overhead["unsampled_over_budget"] != false {
			t.Errorf("overhead is %v", overhead)
		}
	})
}

func TestAPyTorchWithoutItsMarksIsReportedAsSuch(t *testing.T) {
	dir := openDir(t)
	writeFiles(t, dir, map[string]string{"torch.py": "__version__ = '9.0'", "empty.c": "void nothing(void) {}"})
	output(t, shell(dir, "gcc -shared -o libtorch_cpu.so empty.c; chmod a+r *"))
	throughEachSource(t, func(t *testing.T, profile profiler, by sources) {
		run := profile("--", python(t), "-c", fmt.Sprintf("import ctypes, sys, time; sys.path.insert(0, %q); import torch; ctypes.CDLL(%q); time.sleep(0.3)", dir, dir+"/libtorch_cpu.so"))
		run.wantSaid(map[bool]string{true: "PyTorch 9.0 lacks its marks", false: "it lacks the marks of PyTorch 2. Remedy: use --probes python"}[!by.probes])
	})
}
