//go:build linux && cgo

package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func troubled(t *testing.T, trouble string, steps int, flags ...string) *invocation {
	return profiling(t, []string{"GLOO_SOCKET_IFNAME=lo"}, append(flags, "--", python(t), script(t, "troubles.py"), trouble, fmt.Sprint(steps))...)
}

// sideBySide runs jobs that mostly sleep.
func sideBySide(runs ...*invocation) {
	for _, run := range runs {
		run.start()
	}
	for _, run := range runs {
		run.wait(0)
	}
}

func TestFindingsOnRealPyTorch(t *testing.T) {
	waits, decays := troubled(t, "few workers, and a leak", 70), troubled(t, "decay", 80)
	sideBySide(waits, decays)
	waits.report().wantFindings(t, "input_bound data", "memory_growth")
	waits.wantSaid("num_workers")
	var ids []string
	for _, f := range decays.report().Findings {
		ids = append(ids, f.ID)
	}
	if slices.Sort(ids); !slices.Equal(ids, []string{"checkpoint_stalls", "drift", "eval_stalls"}) {
		t.Errorf("findings are %q", ids)
	}
	decays.wantSaid("Too few steps for p99", "checkpoints")

	queues := troubled(t, "few CPUs", 40).finish(0)
	queues.report().wantFindings(t, "input_bound data")
	queues.wantSaid("The workers lack CPU")
	troubled(t, "exchange", 15).finish(0).report().wantFindings(t, "comm_bound comm")
}

func TestFindingsOnTheStandInCard(t *testing.T) {
	for name, c := range map[string]struct {
		mode string
		card tracertest.Card
		want []string
	}{
		"launch-bound":      {"launches", tracertest.Card{BusyPct: 30, SMActivePct: 25}, []string{"launch_bound"}},
		"many synchronizes": {"syncs", tracertest.Card{BusyPct: 70, SMActivePct: 55}, []string{"too_many_syncs"}},
		"back-pressure":     {"launches", tracertest.Card{BusyPct: 97, SMActivePct: 80}, nil},
		"hollow and hot":    {"launches", tracertest.Card{BusyPct: 97, SMActivePct: 20, ClockReasons: 0x40}, []string{"low_work", "throttled"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, nvml := tracertest.NVML(t, c.card)
			run := profile(t, append(env, libraryPath(nvml, tracertest.CUDA(t, false))...), "--gpus", "all", "--budget", "100%", "--", python(t), script(t, "device_loop.py"), c.mode, "50")
			run.report().wantFindings(t, c.want...)
		})
	}
}
