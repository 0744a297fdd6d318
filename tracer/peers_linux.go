package tracer

import (
	"context"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// recorderRef names a recorder in a run directory.
type recorderRef struct{ Dir, Recorder string }

// peers is what a run's manifests say around one recorder. It is empty for a run that cannot be read.
type peers struct {
	// Others are the other recorders of its attempt, and EarlierAttempts counts those before that.
	Others          []trace.Manifest
	EarlierAttempts int
	// OpenDepths has the Launch.Depth of each recorder of the run that has not closed.
	OpenDepths []int
}

var readPeers = wire.NewTask("peers", func(self recorderRef) (found peers) {
	run, err := trace.Open(self.Dir)
	if err != nil {
		return found
	}
	for i := range run.Manifests {
		m := &run.Manifests[i]
		m.Hardware, m.Hang = trace.Hardware{}, nil // They are most of a manifest.
		if !m.Closed {
			found.OpenDepths = append(found.OpenDepths, m.Launch.Depth)
		}
	}
	isOwn := func(m trace.Manifest) bool { return m.Recorder == self.Recorder }
	for earlier, attempt := range trace.Attempts(run.Manifests) {
		if slices.ContainsFunc(attempt, isOwn) {
			found.Others, found.EarlierAttempts = slices.DeleteFunc(attempt, isOwn), earlier
		}
	}
	return found
})

// peers may be called from any goroutine. A recorder that is alone starts no helper to learn that.
func (r *Recorder) peers() (found peers) {
	if layout.CountManifests(r.job.Dir) > 1 {
		found, _ = readPeers.Call(context.Background(), &r.job.Helper, recorderRef{r.job.Dir, r.job.Recorder})
	}
	return found
}
