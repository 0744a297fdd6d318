package capture

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	lookEvery = 500 * time.Millisecond
	// takeUpTimeout is how long a request waits for a recorder to plan it, which needs a step to go by.
	takeUpTimeout = 2 * time.Minute
	// stragglersTimeout is how long the other recorders have, once one has finished.
	stragglersTimeout = time.Minute
)

// Result is a capture that has ended.
type Result struct {
	// Dir is the run that it is in.
	Dir string
	// Parts has one for each process. One that failed has no steps.
	Parts []trace.Capture
}

// Request asks a running job to capture some steps, and waits for them. dir is the job's run,
// or the directory that holds it. An error is one line with a cause and a remedy.
func Request(ctx context.Context, dir string, steps int64) (*Result, error) {
	if steps < 1 || steps > pyhook.MaxSteps {
		return nil, fmt.Errorf("cannot capture %d steps; give 1 to %d", steps, pyhook.MaxSteps)
	}
	run, dir, err := rundir.OpenRunning(dir)
	switch {
	case err != nil:
		return nil, err
	case !slices.ContainsFunc(run.Manifests, rundir.IsRecording):
		return nil, fmt.Errorf("nothing is being recorded in %s; run the job again with `gpuprof run --capture 20:23`", dir)
	case !slices.ContainsFunc(run.Manifests, canAnswer):
		return nil, errors.New("the job has no Python hook, which a capture needs; start it with `gpuprof run --capture auto`")
	}
	request, path := pyhook.CaptureRequest{ID: rand.Text(), Steps: steps}, filepath.Join(dir, layout.CaptureRequest)
	if err := leave(request, path); err != nil {
		return nil, err
	}
	defer func() {
		if isWaiting(request, path) {
			_ = os.Remove(path)
		}
	}()
	return await(ctx, dir, request)
}

func canAnswer(m trace.Manifest) bool { return rundir.IsRecording(m) && m.CanCapture }

func leave(request pyhook.CaptureRequest, path string) error {
	// Its asker was killed, or it would have been withdrawn.
	if info, err := os.Lstat(path); err == nil && time.Since(info.ModTime()) > takeUpTimeout {
		_ = os.Remove(path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(request), file.Close())
	}
	switch {
	case errors.Is(err, os.ErrExist):
		return errors.New("another capture has been asked for; wait until it has started")
	case err != nil:
		return fmt.Errorf("cannot write to %s: %w; ask as the user whose job it is", filepath.Dir(path), layout.Cause(err))
	}
	return nil
}

func isWaiting(request pyhook.CaptureRequest, path string) bool {
	var found pyhook.CaptureRequest
	text, err := layout.Read(path, 1)
	return err == nil && json.Unmarshal(text, &found) == nil && found == request
}

func await(ctx context.Context, dir string, request pyhook.CaptureRequest) (*Result, error) {
	asked := time.Now()
	var firstAnswer time.Time
	firstSeen := map[string]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return nil, errors.New("interrupted; a capture that the job has taken up goes ahead")
		case <-time.After(lookEvery):
		}
		run, err := trace.Open(dir)
		if err != nil {
			return nil, err
		}
		parts, isWhole := answers(run.Manifests, request.ID, firstSeen)
		if len(parts) > 0 && firstAnswer.IsZero() {
			firstAnswer = time.Now()
		}
		switch {
		case len(parts) > 0 && (isWhole || time.Since(firstAnswer) > stragglersTimeout):
			return &Result{dir, parts}, nil
		case !slices.ContainsFunc(run.Manifests, canAnswer):
			return nil, errors.New("the job ended before the capture; run it again with `gpuprof run --capture 20:23`")
		case time.Since(asked) > takeUpTimeout && isWaiting(request, filepath.Join(dir, layout.CaptureRequest)):
			return nil, fmt.Errorf("the job has not taken the capture up in %v; ask again while it is making steps", takeUpTimeout)
		}
	}
}

// answers says whether every process that is still training has given one. A manifest that has not
// changed since firstSeen, which it fills in, may be from before its processes began to train.
func answers(manifests []trace.Manifest, id string, firstSeen map[string]time.Time) (parts []trace.Capture, isWhole bool) {
	isWhole = true
	for _, m := range manifests {
		own := slices.DeleteFunc(m.Captures, func(c trace.Capture) bool { return c.Request == nil || *c.Request != id })
		isRefused := len(own) == 1 && own[0].PID == 0
		firstSeen[m.Recorder] = cmp.Or(firstSeen[m.Recorder], m.UpdatedAt)
		isFresh := len(own) > 0 || m.UpdatedAt.After(firstSeen[m.Recorder])
		training := lo.CountBy(m.Ranks, func(p trace.Progress) bool { return !p.Ended })
		isWhole = isWhole && (!canAnswer(m) || isRefused || isFresh && len(own) >= training)
		parts = append(parts, own...)
	}
	return parts, isWhole
}
