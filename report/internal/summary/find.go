package summary

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Found is a run, in one directory or in several.
type Found struct {
	Dirs      []string
	StartedAt time.Time
	Simulated bool
	User      *string
	Command   []string
	// UpdatedAt is when a recorder last wrote.
	UpdatedAt time.Time
	// closed says of each recorder whether it has, in any of the directories.
	closed map[string]bool
}

// Closed is whether all its recorders have.
func (f Found) Closed() bool { return !slices.Contains(lo.Values(f.closed), false) }

// MayBeRecording is false for a run whose recorders have closed, or were killed some time ago. It allows for clocks that disagree.
func (f Found) MayBeRecording() bool { return !f.Closed() && time.Since(f.UpdatedAt) < time.Hour }

func (f *Found) add(dir string, part *trace.Run) {
	f.Dirs = append(f.Dirs, dir)
	for _, m := range part.Manifests {
		f.closed[m.Recorder] = f.closed[m.Recorder] || m.Closed
		f.UpdatedAt = stats.Later(f.UpdatedAt, m.UpdatedAt)
	}
}

// Figures takes the quickest way to them.
func (f Found) Figures() (*model.Report, error) {
	s, err := gather(f.Dirs, runFiles.checkedSnapshot)
	if err != nil {
		return nil, err
	}
	return s.Figures(), nil
}

// UnreadableError is for a directory that is a run, or may hold some.
type UnreadableError struct {
	Dir string
	error
}

// Find lists the runs in and up to depth levels below roots, the newest first. Each problem is an UnreadableError.
func Find(depth int, roots ...string) (runs []Found, problems []error) {
	byID, first := map[string]int{}, []trace.Manifest{}
	for _, root := range roots {
		// The slash follows a root that is a symbolic link.
		_ = filepath.WalkDir(root+string(filepath.Separator), func(dir string, entry fs.DirEntry, err error) error {
			if err != nil {
				problems = append(problems, UnreadableError{filepath.Clean(dir), fmt.Errorf("%w; name a directory that you can read", err)})
			}
			// A link is followed only to a run, which cannot lead in a circle.
			if err != nil || !entry.IsDir() && (entry.Type() != fs.ModeSymlink || !trace.IsRun(dir)) {
				return nil
			}
			dir = filepath.Clean(dir)
			// For what is no directory, SkipDir would pass over its neighbours.
			done := lo.Ternary(entry.IsDir(), fs.SkipDir, nil)
			if !trace.IsRun(dir) {
				if below, _ := filepath.Rel(root, dir); below == "." || strings.Count(below, string(filepath.Separator))+1 < depth {
					return nil
				}
				return fs.SkipDir
			}
			part, err := trace.Open(dir)
			if err != nil {
				problems = append(problems, UnreadableError{dir, err})
				return done
			}
			m := part.Manifests[0]
			if at, known := byID[m.RunID]; !known || !AreOneRun(first[at], m) {
				byID[m.RunID], first = len(runs), append(first, m)
				runs = append(runs, Found{
					StartedAt: m.StartedAt, Simulated: m.Simulated, User: m.User, Command: m.Command, closed: map[string]bool{},
				})
			}
			runs[byID[m.RunID]].add(dir, part)
			return done
		})
	}
	slices.SortStableFunc(runs, func(a, b Found) int { return b.StartedAt.Compare(a.StartedAt) })
	return runs, problems
}

// AreOneRun allows for people who give each night's run the same id, and for nodes whose clocks disagree.
func AreOneRun(a, b trace.Manifest) bool {
	slack := time.Hour
	if a.Host == b.Host {
		slack = 0
	}
	overlap := !a.StartedAt.After(b.UpdatedAt.Add(slack)) && !b.StartedAt.After(a.UpdatedAt.Add(slack))
	return a.RunID == b.RunID && reflect.DeepEqual(a.User, b.User) && overlap
}
