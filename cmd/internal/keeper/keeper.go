//go:build linux && cgo

// Package keeper does for a scheduler's job what its recorder, which runs as the job's user, may not: it
// writes the job's row in the store and its metrics for node_exporter. It never reads the job or the job's files.
package keeper

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/slurm"
)

const (
	// A running job's row is written at its start, and then less and less often, down to every rowEvery.
	rowEvery = 5 * time.Minute
	// Metrics that are older than staleAfter were left by a node that crashed.
	staleAfter = 10 * time.Minute
)

// Keeper is for one job on one node. Either directory may be empty.
type Keeper struct {
	Store, TextfileDir string
	Retention          time.Duration
	// Name tells the job from the node's others, and can be part of a file's name.
	Name string
	Job  store.Job
	Warn func(string)

	nextRow time.Time
	// writing is held by the one write to the store that may be under way.
	writing       sync.Mutex
	warnOfMetrics sync.Once
	// held is the ended job's file on this node, or nil.
	held *os.File
}

// WantsStatus says whether the recorder should send any.
func (k *Keeper) WantsStatus() bool { return k.Store != "" || k.TextfileDir != "" }

// Begin notes that the job is running.
func (k *Keeper) Begin() {
	k.noteRunning()
	if k.TextfileDir == "" {
		return
	}
	names, _ := fs.Glob(os.DirFS(k.TextfileDir), "gpuprof-*.prom")
	for _, name := range names {
		path := filepath.Join(k.TextfileDir, name)
		if info, err := os.Lstat(path); err == nil && time.Since(info.ModTime()) > staleAfter {
			_ = os.Remove(path)
		}
	}
}

// noteRunning never waits for the store. What fails here is tried again at the end, and told then.
func (k *Keeper) noteRunning() {
	if k.Store == "" || !k.writing.TryLock() {
		return
	}
	job := k.Job
	job.IsRunning, job.End = true, time.Now()
	go func() {
		defer k.writing.Unlock()
		_ = store.Put(k.Store, job)
	}()
}

// Take is for each of the recorder's statuses.
func (k *Keeper) Take(status protocol.Status) {
	k.Job.Own, k.Job.Whole, k.Job.Text = status.Own, status.Whole, status.Text
	if time.Now().After(k.nextRow) {
		k.noteRunning()
		k.nextRow = time.Now().Add(min(time.Since(k.Job.Start), rowEvery))
	}
	if k.TextfileDir == "" || len(status.Metrics) == 0 {
		return
	}
	if err := slurm.ReplaceFile(k.metricsPath(), status.Metrics, 0o644); err != nil {
		k.warnOfMetrics.Do(func() { k.Warn(fmt.Sprintf("no metrics: %v; check textfile_dir", err)) })
	}
}

func (k *Keeper) metricsPath() string { return filepath.Join(k.TextfileDir, "gpuprof-"+k.Name+".prom") }

// DropMetrics is for when the recorder has ended.
func (k *Keeper) DropMetrics() {
	if k.TextfileDir != "" {
		_ = os.Remove(k.metricsPath())
	}
}

// Finish saves the job, whose End must be set. One that the store has not taken by the timeout waits on this node for the next job's end.
func (k *Keeper) Finish(timeout time.Duration) {
	if k.Store == "" {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		cannotHold := k.hold()
		k.writing.Lock()
		if k.send(k.Job, k.held) {
			k.sendEarlier()
		} else if k.held == nil {
			k.Warn(fmt.Sprintf("the job's summary is lost, since it cannot wait on this node either: %q", cannotHold))
		}
	}()
	select {
	case <-done:
	case <-time.After(timeout):
		k.Warn(fmt.Sprintf("the store in %s has not answered for %v; the job's summary waits on this node",
			k.Store, timeout))
	}
}
