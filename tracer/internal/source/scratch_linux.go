package source

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/wrap/preload"
)

// This file makes the job's private directory, which holds the pipe and the hook, and makes it again after a cleaner.

// PipePath is where the job sends its marks.
func (j *Job) PipePath() string { return filepath.Join(j.Scratch, pyhook.PipeName) }

// makeScratch puts the directory in the first place that will do. The error is that of the first that was tried.
func (j *Job) makeScratch(preferred string) (failure error) {
	parents := pyhook.Places(preferred)
	// Where no library can be loaded, only the launcher's copy works, and that does not reach into containers.
	slices.SortStableFunc(parents, func(a, b string) int { return cmp.Compare(noexecFlag(a), noexecFlag(b)) })
	for _, parent := range parents {
		err := j.makeScratchIn(parent)
		if err == nil {
			slog.Debug("marks pipe made", "hook", j.usesHook(), "phases", j.Marked)
			return nil
		}
		j.RemoveScratch()
		failure = cmp.Or(failure, fmt.Errorf("cannot write to %s: %w", parent, layout.Cause(err)))
	}
	return failure
}

func noexecFlag(dir string) int64 {
	var system unix.Statfs_t
	_ = unix.Statfs(dir, &system)
	return system.Flags & unix.ST_NOEXEC
}

func (j *Job) makeScratchIn(parent string) error {
	parent, err := filepath.Abs(parent)
	if err = cmp.Or(err, preload.CheckPath(parent)); err != nil {
		return err
	}
	outer, err := os.MkdirTemp(parent, "gpuprof-")
	if err != nil {
		return err
	}
	// Others can list the outer name, and could make it anew for a process that outlives
	// the run. They cannot learn the inner one, which is where that process would send its marks.
	j.Scratch = filepath.Join(outer, strings.ToLower(rand.Text()[:16]))
	return j.fillScratch()
}

// RemoveScratch removes the directory around Scratch too.
func (j *Job) RemoveScratch() {
	if j.Scratch != "" {
		_ = os.RemoveAll(filepath.Dir(j.Scratch))
	}
	j.Scratch = ""
}

// fillScratch makes what is missing.
func (j *Job) fillScratch() error {
	for _, dir := range []string{filepath.Dir(j.Scratch), j.Scratch} {
		_ = os.Mkdir(dir, 0o700)
		var status unix.Stat_t
		if err := unix.Lstat(dir, &status); err != nil {
			return err
		}
		if status.Mode&unix.S_IFMT != unix.S_IFDIR || int(status.Uid) != os.Geteuid() {
			return errors.New("another user has taken its name")
		}
	}
	if j.lacksHook() {
		marking := pyhook.Marking{
			Torch: j.Probes != "ebpf", Archives: j.EBPF == nil, Phases: j.Marked, TimesDevice: j.DeviceTiming != "off",
		}
		if err := pyhook.Install(j.Scratch, j.HookSpare, marking); err != nil {
			return err
		}
	}
	if isMissing(j.PipePath()) {
		if err := unix.Mkfifo(j.PipePath(), 0o600); err != nil {
			return err
		}
		j.PipesMade++
	}
	return nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (j *Job) lacksHook() bool { return j.usesHook() && isMissing(pyhook.LibraryPath(j.Scratch)) }

// RepairScratch waits for a removal to end, since rm fails if a file appears in a directory that it is emptying.
func (j *Job) RepairScratch() {
	wasDamaged := j.wasDamaged
	j.wasDamaged = j.Scratch != "" && (isMissing(j.PipePath()) || j.lacksHook())
	if !wasDamaged || !j.wasDamaged || j.mayBeRemovingParent() {
		return
	}
	if j.fillScratch() == nil {
		slog.Debug("the hook's directory was made again")
		j.wasDamaged = false
		j.ScratchRepairs++
	}
}

// mayBeRemovingParent looks for a process of the job that has a directory open in a TMPDIR of its own.
func (j *Job) mayBeRemovingParent() bool {
	parent, err := filepath.EvalSymlinks(filepath.Dir(filepath.Dir(j.Scratch)))
	if err != nil {
		return true
	}
	if info, err := os.Stat(parent); err == nil && info.Mode()&fs.ModeSticky != 0 {
		return false
	}
	for pid := range j.Members {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); !strings.HasPrefix(target+"/", parent+"/") {
				continue
			}
			if info, err := os.Stat(descriptor); err == nil && info.IsDir() {
				return true
			}
		}
	}
	return false
}
