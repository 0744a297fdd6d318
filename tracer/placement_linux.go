package tracer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// claimDir settles the options' Dir and RunID. notice tells the user of a directory that they did not name.
func (r *Recorder) claimDir() (notice string, _ error) {
	opts, fallbacks := r.job, r.job.Placement.Fallbacks
	var first *rundir.Refusal
	for _, dir := range append([]string{opts.Dir}, fallbacks...) {
		claimed, err := r.claim(dir)
		// A full disk may have room later. The writer warns of it, and tries again.
		if err != nil && !rundir.IsFull(err) {
			refusal, _ := errors.AsType[*rundir.Refusal](err)
			first = cmp.Or(first, refusal)
			continue
		}
		opts.Dir = dir
		if err == nil {
			r.claimed, opts.RunID = claimed, claimed.RunID
		}
		// Of many ranks, one says so.
		if first != nil && (claimed.First || opts.Placement.Launch.Rank == nil) {
			notice = fmt.Sprintf("%v, so this run goes to %s", first.Cause, dir)
		}
		return notice, nil
	}
	if len(fallbacks) > 0 {
		opts.Dir = fallbacks[len(fallbacks)-1]
		return fmt.Sprintf("%v, and no other place can be written", first.Cause), nil
	}
	if first.Owner != "" {
		first.Remedy = fmt.Sprintf("add to it with --run-id %s, or %s", asTyped(first.Owner), first.Remedy)
	}
	return "", first
}

func (r *Recorder) claim(dir string) (rundir.Claimed, error) {
	// An enclosing gpuprof records the same processes, whose steps would then count twice.
	depth := r.job.Placement.Launch.Depth
	if depth > 0 && trace.IsRun(dir) {
		others, _ := readPeers.Call(context.Background(), &r.job.Helper, recorderRef{Dir: dir})
		if slices.ContainsFunc(others.OpenDepths, func(other int) bool { return other < depth }) {
			cause := fmt.Errorf("%s holds the run of a gpuprof around this one", dir)
			return rundir.Claimed{}, &rundir.Refusal{Cause: cause}
		}
	}
	return rundir.Claimant{RunID: r.job.RunID, Job: r.job.Placement.Job}.Claim(dir)
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

func asTyped(word string) string {
	const maxLength = 200
	word = word[:min(len(word), maxLength)]
	return lo.Ternary(plainWord.MatchString(word), word, strconv.Quote(word))
}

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
