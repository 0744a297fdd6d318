//go:build linux && cgo

package keeper

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/report/store"
)

const maxUnsentBytes = 32 << 20

// unsentDirs are where an ended job waits for the store. The first outlasts a reboot. The second is for a node whose
// disk is full or read-only.
var unsentDirs = []string{"/var/spool/gpuprof", "/run/gpuprof-unsent"}

// unsent is a job that its store may not have.
type unsent struct {
	store.Job
	Store string
}

// hold saves the ended job on this node, as it is now. Its file is locked for as long as it is open.
func (k *Keeper) hold() (problems error) {
	job := unsent{k.Job, k.Store}
	switch {
	case k.Store == "":
		return nil
	case k.held != nil:
		return appendTo(k.held, job)
	}
	for _, dir := range unsentDirs {
		file, err := createLocked(dir)
		if err == nil {
			err = appendTo(file, job)
		}
		if err == nil {
			k.held = file
			return nil
		}
		discard(file)
		problems = errors.Join(problems, err)
	}
	return problems
}

func createLocked(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(dir)
	var bytes int64
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += info.Size()
		}
	}
	if bytes > maxUnsentBytes {
		return nil, errors.New(dir + " is full")
	}
	file, err := os.OpenFile(filepath.Join(dir, rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// Another keeper may have the lock for a moment, and will leave a file that is empty.
	return file, unix.Flock(int(file.Fd()), unix.LOCK_EX)
}

// appendTo leaves what the file had, so that a crash costs only the newest version.
func appendTo(file *os.File, job unsent) error {
	err := json.NewEncoder(file).Encode(job)
	// A busy disk can take longer over this than Nomad waits, and the store need not wait for it.
	go func() { _ = file.Sync() }()
	return err
}

// discard takes nil too.
func discard(file *os.File) {
	if file != nil {
		_, _ = os.Remove(file.Name()), file.Close()
	}
}

// send discards the job's file, which may be nil, once the store has it.
func (k *Keeper) send(job store.Job, file *os.File) (isSaved bool) {
	if err := store.Put(k.Store, job); err != nil {
		k.Warn(fmt.Sprintf("cannot write job %s to the store: %v; its summary waits on this node for the next job's end",
			job.ID, err))
		return false
	}
	discard(file)
	if err := store.Tidy(k.Store, job, k.Retention); err != nil {
		k.Warn("in the store: " + strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return true
}

// sendEarlier sends the jobs for this store that no other keeper is sending.
func (k *Keeper) sendEarlier() {
	for _, dir := range unsentDirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			file, err := os.Open(filepath.Join(dir, entry.Name()))
			if err != nil {
				continue
			}
			if job := claim(file); job != nil && k.isDestinationOf(*job) {
				k.send(job.Job, file)
			}
			_ = file.Close()
		}
	}
}

// claim locks a file, and gives its last whole version. It gives nil if another keeper has the file, or has sent it.
func claim(file *os.File) (last *unsent) {
	var status unix.Stat_t
	fd := int(file.Fd())
	if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil || unix.Fstat(fd, &status) != nil || status.Nlink == 0 {
		return nil
	}
	decoder := json.NewDecoder(file)
	for job := new(unsent); decoder.Decode(job) == nil; job = new(unsent) {
		last = job
	}
	return last
}

// isDestinationOf keeps apart Nomad's jobs, which each name a store.
// Slurm's have one between them, whose path an administrator may since have corrected.
func (k *Keeper) isDestinationOf(job unsent) bool {
	isSameScheduler := job.Scheduler == k.Job.Scheduler
	return filepath.Clean(job.Store) == filepath.Clean(k.Store) ||
		isSameScheduler && (job.Scheduler == "slurm" || job.Store == "")
}
