package follow

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// depth is how far below a directory runs are looked for.
	depth     = 2
	findEvery = 2 * time.Second
)

// Listing is the runs in and below some directories. It is safe for concurrent use.
type Listing struct {
	Roots []string

	mutex    sync.Mutex
	found    []summary.Found
	problems []error
	next     time.Time
}

// Runs gives the newest first, and what could not be read. It spends at most a tenth of the time looking.
func (l *Listing) Runs() ([]summary.Found, []error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if began := time.Now(); began.After(l.next) {
		l.found, l.problems = summary.Find(depth, l.Roots...)
		l.next = time.Now().Add(max(findEvery, 10*time.Since(began)))
	}
	return l.found, l.problems
}

// Check refuses a root that cannot be listed, or is a run that cannot be read.
func (l *Listing) Check() error {
	for _, root := range l.Roots {
		if _, err := os.ReadDir(root); err != nil || trace.IsRun(root) {
			if _, err := trace.Open(root); err != nil {
				return err
			}
		}
	}
	return nil
}

// Newest follows the newest run.
func (l *Listing) Newest() (*Follower, error) {
	if err := l.Check(); err != nil {
		return nil, err
	}
	runs, _ := l.Runs()
	if len(runs) == 0 {
		return nil, fmt.Errorf("there is no run in %s; start one with `gpuprof run -- python train.py`, or name its directory",
			strings.Join(l.Roots, ", "))
	}
	return l.Follow(runs[0].Dirs[0])
}

// Follow follows the run that is in dir, with any parts of it that other nodes write, or come to write, elsewhere.
func (l *Listing) Follow(dir string) (*Follower, error) {
	return open(dir, func() []string {
		runs, _ := l.Runs()
		run, isListed := lo.Find(runs, func(f summary.Found) bool { return slices.Contains(f.Dirs, dir) })
		return lo.Ternary(isListed, run.Dirs, []string{dir})
	})
}
