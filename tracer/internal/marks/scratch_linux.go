package marks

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

func (s *marks) pipePath() string { return filepath.Join(s.job.Scratch, pyhook.PipeName) }

// install puts the directory in the first place that will do. The error is that of the first that was tried.
func (s *marks) install(preferred string) (failure error) {
	parents := pyhook.Places(preferred)
	// Where no library can be loaded, only the launcher's copy works, and that does not reach into containers.
	slices.SortStableFunc(parents, func(a, b string) int { return cmp.Compare(noexecFlag(a), noexecFlag(b)) })
	for _, parent := range parents {
		err := s.installIn(parent)
		if err == nil {
			return nil
		}
		s.job.RemoveScratch()
		failure = cmp.Or(failure, fmt.Errorf("cannot write to %s: %w", parent, layout.Cause(err)))
	}
	return failure
}

func noexecFlag(dir string) int64 {
	var system unix.Statfs_t
	_ = unix.Statfs(dir, &system)
	return system.Flags & unix.ST_NOEXEC
}

func (s *marks) installIn(parent string) error {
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
	s.job.Scratch = filepath.Join(outer, strings.ToLower(rand.Text()[:16]))
	if err := s.fillScratch(); err != nil {
		return err
	}
	s.receiver, err = newReceiver(s.pipePath(), s.job.Events.Add)
	return err
}

// fillScratch makes what is missing, but for the pipe.
func (s *marks) fillScratch() error {
	for _, dir := range []string{filepath.Dir(s.job.Scratch), s.job.Scratch} {
		_ = os.Mkdir(dir, 0o700)
		var status unix.Stat_t
		if err := unix.Lstat(dir, &status); err != nil {
			return err
		}
		if status.Mode&unix.S_IFMT != unix.S_IFDIR || int(status.Uid) != os.Geteuid() {
			return errors.New("another user has taken its name")
		}
	}
	if !s.lacksHook() {
		return nil
	}
	return pyhook.Install(s.job.Scratch, s.job.HookSpare, s.marking())
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (s *marks) lacksHook() bool { return s.usesHook() && isMissing(pyhook.LibraryPath(s.job.Scratch)) }

// repairScratch waits for a removal to end, since rm fails if a file appears in a directory that it is emptying.
func (s *marks) repairScratch() {
	wasDamaged := s.wasDamaged
	s.wasDamaged = isMissing(s.pipePath()) || s.lacksHook()
	if !wasDamaged || !s.wasDamaged || s.mayBeRemovingParent() {
		return
	}
	err := s.fillScratch()
	if err == nil && isMissing(s.pipePath()) {
		err = s.receiver.replacePipe(s.pipePath())
	}
	if err == nil {
		slog.Debug("the hook's directory was made again")
		s.wasDamaged = false
		s.job.ScratchRemade++
	}
}

// mayBeRemovingParent looks for a process of the job that has a directory open in a TMPDIR of its own.
func (s *marks) mayBeRemovingParent() bool {
	parent, err := filepath.EvalSymlinks(filepath.Dir(filepath.Dir(s.job.Scratch)))
	if err != nil {
		return true
	}
	if info, err := os.Stat(parent); err == nil && info.Mode()&fs.ModeSticky != 0 {
		return false
	}
	for pid := range s.job.Members {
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
