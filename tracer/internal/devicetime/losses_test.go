package devicetime

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
)

// oneStep analyses a step of calls. Each is a name, with a "+" if its kernel is in the trace.
func oneStep(t *testing.T, calls ...string) *Analysis {
	const event = `{"ph": "X", "cat": %q, "name": %q, "ts": %d, "dur": %d, "args": {"correlation": %d}}`
	events := []string{fmt.Sprintf(event, "user_annotation", "ProfilerStep#1", 0, 100_000, 0)}
	for i, call := range calls {
		name, ran := strings.CutSuffix(call, "+")
		events = append(events, fmt.Sprintf(event, "cuda_runtime", name, 10*i+10, 4, i+1))
		if ran {
			events = append(events, fmt.Sprintf(event, "kernel", "k", 10*i+15, 4, i+1))
		}
	}
	read, err := kineto.Read(strings.NewReader("[" + strings.Join(events, ",") + "]"))
	if err != nil {
		t.Fatal(err)
	}
	return Analyse(read)
}

func TestCallsThatRunNoKernelAreNoLoss(t *testing.T) {
	for calls, want := range map[string]Loss{
		"cudaLaunchKernel+ cudaMemsetAsync cudaMemcpyAsync cudaLaunchHostFunc":          NoLoss,
		"cudaStreamBeginCapture cudaLaunchKernel cudaStreamEndCapture cudaGraphLaunch+": NoLoss,
		"cudaStreamBeginCapture cudaStreamEndCapture cuLaunchKernelEx":                  LostKernels,
		"hipLaunchKernel+ hipExtModuleLaunchKernel":                                     LostKernels,
	} {
		if got := oneStep(t, strings.Fields(calls)...).Loss; got != want {
			t.Errorf("%s: the loss is %v, want %v", calls, got, want)
		}
	}
}

func TestAStrayLaunchIsCountedAndKeepsItsStep(t *testing.T) {
	a := oneStep(t, strings.Fields(strings.Repeat("cudaLaunchKernel+ ", 999)+"cudaLaunchKernel")...)
	if a.LostSteps != 0 || a.StrayLaunches != 1 {
		t.Errorf("%d steps are lost, and %d launches stray", a.LostSteps, a.StrayLaunches)
	}
}
