package probes

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const launch, synchronize, second = 1, 5, int64(time.Second)

// rig is a source whose job is this process, with the stand-in libcuda mapped.
type rig struct {
	*Source
	kernel *fakeKernel
	pid    int32
}

func newRig(t *testing.T, k *fakeKernel) *rig {
	job := source.NewJob(source.Options{Budget: 0.01})
	r := &rig{newSource(job, k, stepSymbol{}), k, int32(os.Getpid())}
	path := filepath.Join(tracertest.CUDA(t, false), "libcuda.so.1")
	r.Change(tree.Change{Kind: tree.Mapped, PID: r.pid, Time: bpf.Now(), Before: true, Mapping: tree.Mapping{Path: path}})
	<-job.Wake
	r.poll()
	return r
}

func (r *rig) poll() {
	r.Poll(bpf.Now())
	r.changing.Wait()
}

func (r *rig) collect(now int64) (rows trace.Rows) {
	r.Emit(now)
	rows = r.Collect(now, trace.Rows{})
	r.changing.Wait()
	return rows
}

func (r *rig) events(kinds ...event.Kind) (events []event.Event) {
	r.job.Events.Drain(func(e event.Event) {
		if slices.Contains(kinds, e.Kind) {
			events = append(events, e)
		}
	})
	return events
}

func (r *rig) manifest() *trace.Manifest {
	m := &trace.Manifest{Sources: map[string]string{}, Losses: map[string]int64{}}
	r.Describe(m)
	return m
}

func TestProbesGoOnAMappedLibraryAndAreReleasedAtExit(t *testing.T) {
	r := newRig(t, &fakeKernel{})
	if !r.kernel.probes(launch) || !r.kernel.probes(synchronize) || len(r.manifest().Unmeasured) > 0 {
		t.Fatalf("not all probes are on: %v", r.manifest().Unmeasured)
	}
	r.Change(tree.Change{Kind: tree.Exited, PID: r.pid, Time: bpf.Now()})
	r.collect(bpf.Now() + second)
	if events := r.events(event.Start, event.Joined, event.Exit); len(events) != 3 || r.kernel.released != 1 || len(r.processes) > 0 {
		t.Errorf("events are %+v, with %d releases and %d processes left", events, r.kernel.released, len(r.processes))
	}
}

func TestWhatCannotBeProbedIsSaid(t *testing.T) {
	for want, k := range map[string]*fakeKernel{
		"calls":      {hasSeccomp: true},
		"cuda_calls": {attachError: errors.New("no room")},
		"":           {attachError: syscall.ESRCH},
	} {
		got := newRig(t, k).manifest().Unmeasured
		if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || got[0].ID != want) {
			t.Errorf("got %+v, want the id %q", got, want)
		}
		if k.hasSeccomp && k.probes(launch) {
			t.Error("a return probe would kill this process")
		}
	}
}

func TestBucketsOfOneAnchorMakeOneCall(t *testing.T) {
	r := newRig(t, &fakeKernel{})
	now := bpf.Now()
	key := bpf.CallsKey{PID: r.pid, Anchor: now, Function: launch}
	later := bpf.CallsKey{PID: r.pid, Anchor: now + 1, Function: launch, Captured: true}
	r.kernel.calls = []bpf.Calls{
		{CallsKey: key, LatencyNS: 900, Count: 1, TotalNS: 900},
		{CallsKey: later, LatencyNS: 100, Count: 7},
		{CallsKey: key, LatencyNS: 100, Count: 4, TotalNS: 400, Failures: 2},
		{CallsKey: bpf.CallsKey{PID: r.pid + 1, Anchor: now, Function: launch}, Count: 99},
	}
	r.collect(now)
	events := r.events(event.Called)
	if len(events) != 2 || !events[1].Calls.Captured {
		t.Fatalf("%+v", events)
	}
	if c := events[0].Calls; c.API != "cuLaunchKernel" || c.Count != 5 || c.Failures != 2 || c.TotalNS != 1300 || !slices.Equal(c.LatencyNS, []int64{100, 900}) {
		t.Errorf("%+v", c)
	}
}

func TestLostRecordsMakeOneGapBeforeTheNext(t *testing.T) {
	r := newRig(t, &fakeKernel{})
	for i, lost := range []int64{0, 3, 3} {
		r.kernel.records = append(r.kernel.records, bpf.Record{PID: r.pid, Time: int64(i), Kind: bpf.Begin, Activity: bpf.Fetch, Lost: lost})
	}
	r.poll()
	if events := r.events(event.Begin, event.Gap); len(events) != 4 || events[1].Kind != event.Gap {
		t.Errorf("%+v", events)
	}
}

func TestAHotFunctionIsSampledAndItsCountScaled(t *testing.T) {
	r := newRig(t, &fakeKernel{})
	r.kernel.spent[launch] = int64(20 * time.Millisecond)
	r.poll()
	if r.kernel.sampled != 1<<launch || r.kernel.probes(launch) || !r.kernel.probes(synchronize) {
		t.Fatalf("%b are sampled; only launches should be, with their probe off", r.kernel.sampled)
	}
	r.collect(bpf.Now())
	if r.kernel.window == 0 || r.kernel.probes(launch) {
		t.Fatal("no window opened, or its probes stayed on")
	}
	key := bpf.CallsKey{PID: r.pid, Anchor: bpf.Now(), Function: launch, Window: r.kernel.window}
	r.kernel.calls = []bpf.Calls{{CallsKey: key, Count: 10}}
	r.Change(tree.Change{Kind: tree.Exited, PID: r.pid, Time: bpf.Now() + second})
	windows, events := r.collect(bpf.Now()+2*second).Windows, r.events(event.Called)
	if len(windows) != 1 || len(events) != 1 {
		t.Fatalf("windows are %+v, and calls %+v", windows, events)
	}
	w := windows[0]
	want := 10 * float64(w.PeriodNS) / float64(w.DurationNS)
	if w.PeriodNS < second || math.Abs(w.EstimatedCount/want-1) > 0.01 || math.Abs(events[0].Calls.Coverage*want-10) > 0.1 {
		t.Errorf("%+v and %+v, want an estimate of %v", w, events[0].Calls, want)
	}
}

func TestOnlyCallsThatNeverReturnAreAbandoned(t *testing.T) {
	for _, c := range []struct {
		name     string
		inFlight []int64
		want     int64
	}{
		{"they return in the end", []int64{2, 1, 1, 0}, 0},
		{"one is seen to enter after the last has returned", []int64{0, 1}, 0},
		{"one never returns", []int64{3, 1}, 1},
	} {
		if got := awaitCalls(&fakeKernel{inFlight: c.inFlight}, func() int64 { return 0 }, second); got != c.want {
			t.Errorf("%s: %d abandoned, want %d", c.name, got, c.want)
		}
	}
}
