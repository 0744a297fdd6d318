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

const (
	// unsentDir is in memory, so it cannot be slow, and must stay small.
	unsentDir      = "/run/gpuprof-unsent"
	maxUnsentBytes = 32 << 20
)

// hold gives the job's file, locked for as long as it is open.
func hold(job store.Job) (*os.File, error) {
	if err := os.MkdirAll(unsentDir, 0o700); err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(unsentDir)
	var bytes int64
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += info.Size()
		}
	}
	if bytes > maxUnsentBytes {
		return nil, errors.New(unsentDir + " is full")
	}
	file, err := os.OpenFile(filepath.Join(unsentDir, rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// Another keeper may have the lock for a moment, and will leave a file that is empty.
	if err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewEncoder(file).Encode(job)); err != nil {
		return nil, errors.Join(err, os.Remove(file.Name()), file.Close())
	}
	return file, nil
}

// send removes the job's file, which may be nil, once the store has it.
func (k *Keeper) send(job store.Job, file *os.File) (isSaved bool) {
	if err := store.Put(k.Store, job); err != nil {
		k.Warn(fmt.Sprintf("cannot write job %s to the store: %v; its summary waits in %s for the next job's end", job.ID, err, unsentDir))
		return false
	}
	if file != nil {
		_ = os.Remove(file.Name())
	}
	if err := store.Tidy(k.Store, job, k.Retention); err != nil {
		k.Warn("in the store: " + strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return true
}

// sendEarlier sends the jobs that no other keeper is sending.
func (k *Keeper) sendEarlier() {
	entries, _ := os.ReadDir(unsentDir)
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(unsentDir, entry.Name()))
		if err != nil {
			continue
		}
		var job store.Job
		var held unix.Stat_t
		isOurs := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && unix.Fstat(int(file.Fd()), &held) == nil && held.Nlink > 0
		if isOurs && json.NewDecoder(file).Decode(&job) == nil {
			k.send(job, file)
		}
		_ = file.Close()
	}
}
