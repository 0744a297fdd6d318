// Package rundir writes a run directory so that a reader, at any moment, sees
// only whole files and no row twice.
package rundir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/table"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Claimant is a recorder that wants a directory.
type Claimant struct {
	// RunID is that of the run that it joins or, if there is none, starts.
	RunID string
	// Job, if set, lets it join any run whose id is that, or starts with that and a dot.
	Job string
}

func (c Claimant) mayJoin(owner string) bool {
	return owner == c.RunID || c.Job != "" && (owner == c.Job || strings.HasPrefix(owner, c.Job+"."))
}

// Claimed is a directory in which a recorder may write.
type Claimed struct {
	Dir, RunID string
	// First is true for the recorder that started the run.
	First   bool
	created []string
}

// Release undoes the claim, once the recorder's own files are gone.
func (c Claimed) Release() {
	if c.First {
		_ = os.Remove(filepath.Join(c.Dir, layout.RunID))
	}
	for _, path := range c.created {
		_ = os.Remove(path) // Fails, as it should, if someone else has put files there.
	}
}

// Refusal is why a directory cannot be used.
type Refusal struct {
	// Cause is a sentence that names the directory.
	Cause  error
	Remedy string
	// Owner is the id of the run that is there, if that is the cause.
	Owner string
}

func (r *Refusal) Error() string { return r.Cause.Error() + "; " + r.Remedy }
func (r *Refusal) Unwrap() error { return r.Cause }

func holds(dir, what string) *Refusal {
	return &Refusal{Cause: fmt.Errorf("%s already holds %s", dir, what), Remedy: "name a new directory with -o"}
}

func unwritable(dir string, err error) error {
	return &Refusal{Cause: fmt.Errorf("cannot write to %s: %w", dir, layout.Cause(err)), Remedy: "name a writable directory with -o"}
}

// Claim reserves dir for a run, creating it if need be, or joins the run that is
// there. When it fails it leaves nothing behind, and the error is a Refusal.
func (c Claimant) Claim(dir string) (Claimed, error) {
	claimed := Claimed{Dir: dir, RunID: c.RunID, created: missingDirs(dir)}
	var err error
	if claimed.First, err = start(dir, c.RunID); err == nil && !claimed.First {
		claimed.RunID, err = c.join(dir)
	}
	if claimed.First && hideFromGit(dir) {
		claimed.created = slices.Insert(claimed.created, 0, filepath.Join(dir, gitIgnore))
	}
	if err != nil {
		claimed.Release()
		return Claimed{}, err
	}
	return claimed, nil
}

// ClaimSimulated reserves dir for a simulated run, whose id must be new. No
// recorder can join it afterwards, even with that id.
func ClaimSimulated(dir, runID string) error {
	claimed, err := Claimant{RunID: runID}.Claim(dir)
	if err != nil {
		return err
	}
	const notice = "This run was made up by `gpuprof demo`. No figure in it was measured.\n"
	if err := publishBytes(filepath.Join(dir, layout.Simulated), runID, []byte(notice)); err != nil {
		claimed.Release()
		return unwritable(dir, err)
	}
	return nil
}

// IsFull reports whether err means that the disk or a quota is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// start makes dir a run's, unless it is one already.
func start(dir, runID string) (first bool, err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return false, unwritable(dir, err)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, unwritable(dir, err)
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == layout.Simulated }) {
		return false, holds(dir, "a simulated run")
	}
	// Not from the listing, which may show the files of a run that began meanwhile and not its claim.
	path := filepath.Join(dir, layout.RunID)
	if _, err := os.Lstat(path); err == nil {
		return false, nil
	}
	for _, entry := range entries {
		name := entry.Name()
		isTable := slices.ContainsFunc(tables, func(t table.Table[trace.Rows]) bool { return t.Name == name })
		if name == layout.Report || layout.IsManifest(name) || isTable {
			return false, holds(dir, name+", which this run would write")
		}
	}
	if err = createNew(path, runID+"\n"); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, unwritable(dir, err)
	}
	return err == nil, nil
}

func (c Claimant) join(dir string) (runID string, _ error) {
	owner := ownerOf(dir)
	// Another node may have created the file and not yet written to it.
	for tries := 0; owner == "" && tries < 20; tries++ {
		time.Sleep(50 * time.Millisecond)
		owner = ownerOf(dir)
	}
	if owner == "" && isAbandoned(dir) {
		if err := publishBytes(filepath.Join(dir, layout.RunID), rand.Text(), []byte(c.RunID+"\n")); err != nil {
			return "", unwritable(dir, err)
		}
		owner = ownerOf(dir)
	}
	if !c.mayJoin(owner) {
		refusal := holds(dir, "another run")
		refusal.Owner = owner
		return "", refusal
	}
	probe, err := os.CreateTemp(dir, ".writable-*")
	if err != nil {
		return "", unwritable(dir, err)
	}
	_, _ = probe.Close(), os.Remove(probe.Name())
	return owner, nil
}

// isAbandoned is true of the empty claim of a recorder that died as it made it.
func isAbandoned(dir string) bool {
	info, err := os.Lstat(filepath.Join(dir, layout.RunID))
	return err == nil && info.Mode().IsRegular() && info.Size() == 0 && !trace.IsRun(dir)
}

func ownerOf(dir string) string {
	claim, _ := layout.Read(filepath.Join(dir, layout.RunID), 1)
	return strings.TrimSpace(string(claim))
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
	if err := createNew(filepath.Join(dir, layout.Reporter(closed)), ""); err != nil {
		return !errors.Is(err, fs.ErrExist)
	}
	claims, _ := fs.Glob(os.DirFS(dir), strings.TrimSuffix(layout.Reporter(0), "0")+"*")
	for _, name := range claims {
		_, number, _ := strings.Cut(name, "-")
		if theirs, _ := strconv.Atoi(number); theirs < closed {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
	return true
}
