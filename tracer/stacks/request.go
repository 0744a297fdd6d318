// Package stacks says where the Python processes of a running job are.
//
// It is gpuprof's own plumbing, and not meant for users.
package stacks

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	lookEvery = 250 * time.Millisecond
	// An NFS client can take a minute to notice a new file.
	answerTimeout = 70 * time.Second
	// stragglersTimeout is how long the other recorders have, once one has answered.
	stragglersTimeout = 15 * time.Second
)

// Result is where the job's threads were, with like ones together.
type Result struct {
	// Groups lists the threads, grouped by stack.
	Groups []trace.StackGroup `json:"groups"`
	// Silent lists the hosts whose recorders did not answer.
	Silent []string `json:"silent"`
	// AtHang is true if the job has ended, and these stacks are from its hang.
	AtHang bool `json:"at_hang"`
}

// Request asks a job's recorders, on any node, and waits for them. dir is the job's run, or the
// directory that holds it. An error is one line with a cause and a remedy.
func Request(ctx context.Context, dir string) (*Result, error) {
	run, dir, err := rundir.OpenRunning(dir)
	switch {
	case err != nil:
		return nil, err
	case !slices.ContainsFunc(run.Manifests, rundir.IsRecording):
		return atHang(dir, run.Manifests)
	case !slices.ContainsFunc(run.Manifests, canAnswer):
		return nil, errors.New("the job is recorded with stacks off; on its node, use `gpuprof stacks --pid N`")
	}
	id, withdraw, err := leave(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w; ask as the user whose job it is", dir, layout.Cause(err))
	}
	defer withdraw()
	return await(ctx, run, id)
}

func canAnswer(m trace.Manifest) bool { return rundir.IsRecording(m) && m.Sources["stacks"] != "off" }

func atHang(dir string, manifests []trace.Manifest) (*Result, error) {
	hangs := lo.FilterMap(manifests, func(m trace.Manifest, _ int) (*trace.Hang, bool) {
		return m.Hang, m.Hang != nil && len(m.Hang.Stacks) > 0 && len(m.Hang.Ranks) > 0
	})
	if len(hangs) == 0 {
		return nil, fmt.Errorf("nothing is being recorded in %s; `gpuprof report` says where its job's time went", dir)
	}
	// Each recorder has its own account, and the one that saw most ranks is the best.
	best := lo.MaxBy(hangs, func(a, b *trace.Hang) bool { return len(a.Ranks) > len(b.Ranks) })
	return &Result{Groups: best.Stacks, Silent: []string{}, AtHang: true}, nil
}

// leave takes the place of anybody else's request, whose maker goes on to wait for this one's answers.
func leave(dir string) (id string, withdraw func(), _ error) {
	const sizes = 4096
	path := filepath.Join(dir, layout.StacksRequest)
	draft := fmt.Sprint(path, "-", rand.Uint64())
	err := os.WriteFile(draft, make([]byte, 1+rand.IntN(sizes)), 0o666)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
		return "", nil, err
	}
	id = layout.StacksRequestID(dir)
	return id, func() {
		if layout.StacksRequestID(dir) == id {
			_ = os.Remove(path)
		}
	}, nil
}

func await(ctx context.Context, run *trace.Run, id string) (_ *Result, err error) {
	earlier := lo.KeyBy(run.Manifests, func(m trace.Manifest) string { return m.Recorder })
	for deadline := time.Now().Add(answerTimeout); ; {
		select {
		case <-ctx.Done():
			return nil, errors.New("interrupted before the job had answered")
		case <-time.After(lookEvery):
		}
		if run, err = run.Reopen(); err != nil {
			return nil, err
		}
		result, answers := &Result{Silent: []string{}}, 0
		for _, m := range run.Manifests {
			switch request := requestOf(m); {
			case request != "" && (request == id || request != requestOf(earlier[m.Recorder])):
				result.Groups, answers = append(result.Groups, m.Stacks.Groups...), answers+1
			case canAnswer(m) && !slices.Contains(result.Silent, m.Host):
				result.Silent = append(result.Silent, m.Host)
			}
		}
		if answers > 0 && time.Until(deadline) > stragglersTimeout {
			deadline = time.Now().Add(stragglersTimeout)
		}
		if len(result.Silent) == 0 || time.Now().After(deadline) {
			return conclude(result, answers)
		}
	}
}

func requestOf(m trace.Manifest) string { return lo.FromPtr(m.Stacks).Request }

func conclude(result *Result, answers int) (*Result, error) {
	result.Groups = trace.MergeStacks(result.Groups)
	switch {
	case len(result.Groups) > 0:
		return result, nil
	case answers > 0:
		return nil, errors.New("the job has no Python process now; ask again once it has started one")
	case len(result.Silent) == 0:
		return nil, errors.New("the job ended before it had answered; `gpuprof report` says where its time went")
	}
	return nil, fmt.Errorf("no recorder has answered in %v; on the job's node, use `gpuprof stacks --pid N`", answerTimeout)
}
