package summary

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Found is a run, in one directory or in several.
type Found struct {
	Dirs      []string
	StartedAt time.Time
	Simulated bool
	User      *string
	Command   []string
	// Closed is whether all the recorders in the first directory have.
	Closed bool
}

// Figures takes the quickest way to them.
func (f Found) Figures() (*model.Report, error) {
	read := func() (*Summary, error) { return Gather(f.Dirs[0]) }
	if len(f.Dirs) > 1 {
		read = func() (*Summary, error) { return Load(f.Dirs...) }
	}
	s, err := read()
	if err != nil {
		return nil, err
	}
	return s.Figures(), nil
}

// Find lists the runs in and up to depth levels below roots, the newest first, and what could not be read.
func Find(depth int, roots ...string) (runs []Found, problems []error) {
	byID, first := map[string]int{}, []trace.Manifest{}
	for _, root := range roots {
		// The slash follows a root that is a symbolic link.
		_ = filepath.WalkDir(root+string(filepath.Separator), func(dir string, entry fs.DirEntry, err error) error {
			if err != nil {
				problems = append(problems, fmt.Errorf("%w; name a directory that you can read", err))
			}
			if err != nil || !entry.IsDir() {
				return nil
			}
			dir = filepath.Clean(dir)
			if !trace.IsRun(dir) {
				if below, _ := filepath.Rel(root, dir); below == "." || strings.Count(below, string(filepath.Separator))+1 < depth {
					return nil
				}
				return fs.SkipDir
			}
			part, err := trace.Open(dir)
			if err != nil {
				problems = append(problems, err)
				return fs.SkipDir
			}
			m := part.Manifests[0]
			if at, known := byID[m.RunID]; known && AreOneRun(first[at], m) {
				runs[at].Dirs = append(runs[at].Dirs, dir)
			} else {
				first = append(first, m)
				byID[m.RunID] = len(runs)
				runs = append(
					runs,
					Found{
						[]string{dir},
						m.StartedAt,
						m.Simulated,
						m.User,
						m.Command,
						!slices.ContainsFunc(part.Manifests, func(m trace.Manifest) bool { return !m.Closed }),
					},
				)
			}
			return fs.SkipDir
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
