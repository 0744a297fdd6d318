package sampler

import (
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

var (
	script   = trace.Frame{Function: "<module>", File: "train.py", Line: 9}
	forward  = trace.Frame{Function: "forward", File: "model.py", Line: 3}
	wrapper  = trace.Frame{Function: "marked", File: "/tmp/hook/_gpuprof/wrappers.py"}
	capturer = trace.Frame{Function: "stop", File: "/tmp/hook/_gpuprof/profiler.py"}
	importer = trace.Frame{Function: "_find_and_load", File: "<frozen importlib._bootstrap>"}
	child    = trace.Frame{Function: "_bootstrap", File: "/usr/lib/python3.12/multiprocessing/process.py"}
	compiler = trace.Frame{Function: "_compile", File: "/env/site-packages/torch/_dynamo/convert_frame.py"}
)

func TestTrimLeavesOutWhatOnlyMakesStacksDiffer(t *testing.T) {
	compiling := append(trace.Frames{script}, slices.Repeat(trace.Frames{compiler}, 30)...)
	for name, c := range map[string]struct{ whole, want trace.Frames }{
		"the hook":               {trace.Frames{script, wrapper, forward}, trace.Frames{script, forward}},
		"a capture":              {trace.Frames{script, capturer, forward}, nil},
		"the importer's insides": {trace.Frames{script, importer, importer, forward}, trace.Frames{script, importer, forward}},
		"a child's parent":       {trace.Frames{script, child, forward}, trace.Frames{child, forward}},
		"the compiler's insides": {compiling, compiling[:1+compilerFrames]},
	} {
		before := slices.Clone(c.whole)
		if got := trim(c.whole); !slices.Equal(got, c.want) || !slices.Equal(c.whole, before) {
			t.Errorf("%s: got %v, and left %v", name, got, c.whole)
		}
	}
}

func TestADeepStackKeepsBothEnds(t *testing.T) {
	const most = outerFrames + innerFrames
	var whole trace.Frames
	for line := range 3 * most {
		whole = append(whole, trace.Frame{Function: "recurse", File: "train.py", Line: line})
	}
	if got := trim(whole[:most]); !slices.Equal(got, whole[:most]) {
		t.Errorf("a stack that fits became %v", got)
	}
	gap := trace.Frames{{Function: "(more frames)", File: "<left out>"}}
	want := slices.Concat(whole[:outerFrames], gap, whole[len(whole)-innerFrames+1:])
	if got := trim(whole); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestEachTrimmedStackIsSentOnceUntilTheListRestarts(t *testing.T) {
	var list stackList
	want := func(frames trace.Frames, number int, isSent bool) {
		t.Helper()
		if got, added := list.number(frames); got != number || (added != nil) != isSent {
			t.Fatalf("%v is number %d and sent as %v; want %d and %v", frames, got, added, number, isSent)
		}
	}
	want(trace.Frames{script}, 0, true)
	want(trace.Frames{script, wrapper, forward}, 1, true)
	want(trace.Frames{script, forward}, 1, false)
	want(trace.Frames{script}, 0, false)
	if list.restartIfFull() {
		t.Fatal("it restarted with room to spare")
	}
	for line := range maxStacks {
		want(trace.Frames{{Function: "other", Line: line}}, 2+line, true)
	}
	if !list.restartIfFull() {
		t.Fatal("it grows without bound")
	}
	want(trace.Frames{script, forward}, 0, true)
}
