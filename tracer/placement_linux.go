package tracer

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Placement is for a job that must run whatever its directory holds. With the zero
// value, Start refuses a directory that holds another run or cannot be written.
type Placement struct {
	// Job, if set, has the recorder join a run whose id is that, or starts with that and a dot.
	Job string
	// Fallbacks are tried in turn after Dir. If none will do, the run is not saved.
	Fallbacks []string
	// NewRunID and Recorder are used in place of a random id and name, so that a
	// second Start can take over from one whose process died.
	NewRunID, Recorder string
	Launch             trace.Launch
}

// claimDir settles the options' Dir and RunID. notice tells the user of a directory that they did not name.
func (r *Recorder) claimDir() (notice string, _ error) {
	opts, fallbacks := &r.opts, r.opts.Placement.Fallbacks
	var first *rundir.Refusal
	for _, dir := range append([]string{opts.Dir}, fallbacks...) {
		claimed, err := r.claim(dir)
		// A full disk may have room later. The writer warns of it, and tries again.
		if err != nil && !rundir.IsFull(err) {
			if first == nil {
				first, _ = errors.AsType[*rundir.Refusal](err)
			}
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
	depth := r.opts.Placement.Launch.Depth
	encloses := func(other int) bool { return other < depth }
	var others peers
	if depth > 0 && trace.IsRun(dir) {
		others, _ = readPeers.Call(context.Background(), r.job.Helper, recorderRef{Dir: dir})
	}
	if slices.ContainsFunc(others.OpenDepths, encloses) {
		return rundir.Claimed{}, &rundir.Refusal{Cause: fmt.Errorf("%s holds the run of a gpuprof around this one", dir)}
	}
	return rundir.Claimant{RunID: r.opts.RunID, Job: r.opts.Placement.Job}.Claim(dir)
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

func asTyped(word string) string {
	const maxLength = 200
	word = word[:min(len(word), maxLength)]
	if plainWord.MatchString(word) {
		return word
	}
	return strconv.Quote(word)
}
