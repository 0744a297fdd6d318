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

// claimDir settles the options' Dir and RunID. notice tells the user of a directory that they did not name.
func (r *Recorder) claimDir() (notice string, _ error) {
	opts, fallbacks := r.job, r.job.Placement.Fallbacks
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
	depth := r.job.Placement.Launch.Depth
	encloses := func(other int) bool { return other < depth }
	var others peers
	if depth > 0 && trace.IsRun(dir) {
		others, _ = readPeers.Call(context.Background(), &r.job.Helper, recorderRef{Dir: dir})
	}
	if slices.ContainsFunc(others.OpenDepths, encloses) {
		return rundir.Claimed{}, &rundir.Refusal{Cause: fmt.Errorf("%s holds the run of a gpuprof around this one", dir)}
	}
	return rundir.Claimant{RunID: r.job.RunID, Job: r.job.Placement.Job}.Claim(dir)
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
