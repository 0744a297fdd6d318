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

// FindRunning takes a run, or the directory that holds it.
func FindRunning(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil || trace.IsRun(dir) {
		return dir, nil // Opening it has the words for an error.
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
		return "", fmt.Errorf("no job is being recorded in %s; name its run directory", dir)
	case 1:
		return running[0], nil
	}
	return "", fmt.Errorf("%d jobs are being recorded in %s; name one, such as %s", len(running), dir, running[0])
}

// IsRecording reports whether a manifest's recorder is still there.
func IsRecording(m trace.Manifest) bool { return !m.Closed && time.Since(m.UpdatedAt) < deadAfter }
