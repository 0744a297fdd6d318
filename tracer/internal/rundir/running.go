package rundir

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file finds a run that is being recorded, for the commands that ask its recorders for something.

// deadAfter is the age of a manifest whose recorder was killed. It allows for clocks that disagree.
const deadAfter = 2 * time.Minute

// OpenRunning takes a run, or the directory that holds it. It also gives the run's own directory.
func OpenRunning(dir string) (*trace.Run, string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil || trace.IsRun(dir) {
		run, err := trace.Open(dir) // It has the words for an error.
		return run, dir, err
	}
	var running []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if run, err := trace.Open(path); err == nil && slices.ContainsFunc(run.Manifests, IsRecording) {
			running = append(running, path)
		}
	}
	switch len(running) {
	case 0:
		return nil, "", fmt.Errorf("no job is being recorded in %s; name its run directory", dir)
	case 1:
		return OpenRunning(running[0])
	}
	return nil, "", fmt.Errorf("%d jobs are being recorded in %s; name one, such as %s", len(running), dir, running[0])
}

// IsRecording reports whether a manifest's recorder is still there.
func IsRecording(m trace.Manifest) bool { return !m.Closed && time.Since(m.UpdatedAt) < deadAfter }
