// Package rundir writes a run directory so that a reader, at any moment, sees
// only whole files and no row twice.
package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
)

// Claim reserves dir for a run, creating it if need be, or joins the run of
// that id if it is there already. When it fails it leaves nothing behind.
// release undoes the claim once the recorder's own files are gone.
func Claim(dir, runID string) (release func(), err error) {
	created := missingDirs(dir)
	removeCreated := func() {
		for _, path := range created {
			_ = os.Remove(path) // Fails, as it should, if someone else has put files there.
		}
	}
	first, err := claim(dir, runID)
	if err != nil {
		removeCreated()
		return nil, err
	}
	return func() {
		if first {
			_ = os.Remove(filepath.Join(dir, layout.RunID))
		}
		removeCreated()
	}, nil
}

// ClaimSimulated reserves dir for a simulated run, whose id must be new. No
// recorder can join it afterwards, even with that id.
func ClaimSimulated(dir, runID string) error {
	release, err := Claim(dir, runID)
	if err != nil {
		return err
	}
	const notice = "This run was made up by `gpuprof demo`. No figure in it was measured.\n"
	if err := publishBytes(filepath.Join(dir, layout.Simulated), runID, []byte(notice)); err != nil {
		release()
		return unwritable(dir, err)
	}
	return nil
}

// IsFull reports whether err means that the disk or a quota is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func claim(dir, runID string) (first bool, err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return false, unwritable(dir, err)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, unwritable(dir, err)
	}
	holds := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	if holds(layout.Simulated) {
		return false, fmt.Errorf("%s already holds a simulated run; name a new directory with -o", dir)
	}
	if holds(layout.RunID) {
		return false, join(dir, runID)
	}
	for _, entry := range entries {
		if name := entry.Name(); name == layout.Report || layout.IsManifest(name) || slices.Contains(layout.Tables, name) {
			return false, fmt.Errorf("%s already holds %s, which this run would write; name a new directory with -o", dir, name)
		}
	}
	path := filepath.Join(dir, layout.RunID)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return false, join(dir, runID)
	}
	if err != nil {
		return false, unwritable(dir, err)
	}
	_, err = file.WriteString(runID + "\n")
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
		return false, unwritable(dir, err)
	}
	return true, nil
}

func join(dir, runID string) error {
	var owner string
	// Another node may have created the file and not yet written to it.
	for range 20 {
		if owner = ownerOf(dir); owner != "" {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	if owner != runID {
		return fmt.Errorf("%s already holds another run; name a new directory with -o", dir)
	}
	probe, err := os.CreateTemp(dir, ".writable-*")
	if err != nil {
		return unwritable(dir, err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func ownerOf(dir string) string {
	claim, _ := layout.Read(filepath.Join(dir, layout.RunID), 1)
	return strings.TrimSpace(string(claim))
}

func unwritable(dir string, err error) error {
	return fmt.Errorf("cannot write to %s: %w; name a writable directory with -o", dir, layout.Cause(err))
}

// missingDirs lists dir and its ancestors that do not exist, deepest first.
func missingDirs(dir string) (missing []string) {
	for dir = filepath.Clean(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	return missing
}

// ClaimReport picks one of the recorders that have each found so many closed. It removes the claims for fewer.
func ClaimReport(dir string, closed int) bool {
	file, err := os.OpenFile(filepath.Join(dir, layout.Reporter(closed)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return !errors.Is(err, fs.ErrExist)
	}
	_ = file.Close()
	for fewer := range closed {
		_ = os.Remove(filepath.Join(dir, layout.Reporter(fewer)))
	}
	return true
}
