package tracer_test

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gpuprof/gpuprof/tracer"
)

func TestStartNeedsOnlyAProcessAndADirectory(t *testing.T) {
	job := exec.Command("sleep", "60")
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = job.Process.Kill(), job.Wait() }()
	dir := filepath.Join(t.TempDir(), "run")
	for _, bad := range []tracer.Options{{Probes: "bpf"}, {Budget: 5}, {Budget: -1}, {Budget: math.NaN()}} {
		bad.PID, bad.Dir = job.Process.Pid, dir
		if _, err := tracer.Start(bad); err == nil {
			t.Fatalf("started with %+v", bad)
		} else if _, err := os.Stat(dir); err == nil {
			t.Fatalf("a refusal of %+v left its directory", bad)
		}
	}
	recorder, err := tracer.Start(tracer.Options{PID: job.Process.Pid, Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	defer recorder.Close()
	if manifest := recorder.Stop(nil, nil); !manifest.Closed || manifest.Processes != 1 {
		t.Errorf("the manifest is %+v, want one that is closed and has one process", manifest)
	}
}
