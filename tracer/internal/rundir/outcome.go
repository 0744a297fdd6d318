package rundir

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Outcome is how one attempt of a scheduler's job ended.
type Outcome struct {
	JobID, State string
	// Attempt is the same on all its nodes, and can be part of a file's name. End is by this node's clock.
	Attempt string
	End     time.Time
}

// AddOutcome puts the state in the manifests of an attempt whose recorders have gone, and replaces report.txt
// with what report then gives. Every node of the job may call it, and the first does the work.
func AddOutcome(dir string, o Outcome, report func() ([]byte, error)) error {
	err := createNew(filepath.Join(dir, ".outcome-"+o.Attempt), "")
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return nil // A job may remove or move its run.
	} else if err != nil {
		return err
	}
	run, err := trace.Open(dir)
	if err != nil {
		return err
	}
	isOthers := func(m trace.Manifest) bool { return m.Job == nil || m.Job.ID != o.JobID }
	attempts := trace.Attempts(run.Manifests)
	for i, attempt := range slices.Backward(attempts) {
		// A heterogeneous job's components each have an id and a state.
		own := slices.DeleteFunc(attempt, isOthers)
		if len(own) == 0 || own[0].StartedAt.After(o.End) {
			continue
		}
		if err := setState(dir, own, o.State); err != nil || i < len(attempts)-1 {
			return err // The report of a job that has been started again is its new recorders' to write.
		}
		text, err := report()
		if err != nil {
			return err
		}
		return publishBytes(filepath.Join(dir, layout.Report), o.Attempt, text)
	}
	return nil
}

func setState(dir string, manifests []trace.Manifest, state string) error {
	for _, m := range manifests {
		m.Job.State = &state
		data, err := json.MarshalIndent(m, "", "  ")
		if err == nil {
			err = publishBytes(filepath.Join(dir, layout.Manifest(m.Recorder)), m.Recorder, append(data, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
