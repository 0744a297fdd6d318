//go:build linux && cgo

package main

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// TestDrills backs "When something fails" in docs/troubleshooting.md.
func TestDrills(t *testing.T) {
	t.Parallel()
	needRoot(t)
	kit := drillKit{puppet: filepath.Join(t.TempDir(), "puppet"), cudaDir: tracertest.CUDA(t, false)}
	output(t, exec.Command("gcc", "-O2", "-Wall", "-Werror", "-o", kit.puppet, script(t, "puppet.c"), "-ldl"))

	// Drills mostly wait, so more run at once than t.Parallel would allow. The longest go first.
	turns := make(chan struct{}, 6)
	var drills sync.WaitGroup
	for _, d := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the recorder is stopped for good", kit.recorderStoppedForGood},
		{"the file system stalls", kit.stalledFileSystem},
		{"the file system is stalled from the start", kit.stalledFromTheStart},
		{"thousands of short processes", kit.thousandsOfProcesses},
		{"the recorder is starved", kit.starvedRecorder},
		{"a library is replaced", kit.replacedLibrary},
		{"the job execs", kit.jobExecs},
		{"the directory goes to another run", kit.directoryTakenOver},
		{"two gpuprofs", kit.twoProfilers},
		{"the rings overflow", kit.overflow},
		{"the disk fills", kit.diskFills},
		{"the directory vanishes", kit.directoryVanishes},
		{"the recorder is killed", kit.recorderKilled},
		{"the launcher is stopped and killed", kit.launcherStoppedAndKilled},
		{"the job segfaults", kit.jobSegfaults},
		{"the job runs out of memory", kit.jobOutOfMemory},
		{"the job leaves an orphan", kit.jobLeavesAnOrphan},
		{"the job daemonizes", kit.jobDaemonizes},
		{"the disk is full from the start", kit.diskFullFromTheStart},
	} {
		turns <- struct{}{}
		drills.Go(func() {
			defer func() { <-turns }()
			t.Run(d.name, d.run)
		})
	}
	drills.Wait()
}
