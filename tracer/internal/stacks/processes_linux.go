package stacks

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/stacks/sampler"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

const (
	maxImages = 3
	// maxDepth bounds a walk up through parents, which a reused pid could turn into a circle.
	maxDepth = 16
)

var pythonFile = regexp.MustCompile(`^(python[\d.]*[a-z]{0,2}|platform-python[\d.]*|libpython\d\.\d+[a-z]*\.so.*)( \(deleted\))?$`)

// process is one of the job's, from its fork or its last exec.
type process struct {
	// id is new whenever its images change.
	id          int64
	pid, parent int32
	rank        *int32
	// wasThere says that it was running before recording began.
	wasThere        bool
	bornAt, endedAt int64
	program         tree.Mapping
	images          []tree.Mapping
	hasTorch        bool

	// hasStepped says that it has made a step, and sawTrainer that another did while it ran.
	hasStepped, sawTrainer bool
	isWorker               bool
	problem                sampler.Problem
	motion
}

// family is a job's processes. Those that have ended stay until their last samples have come.
type family struct {
	byPID  map[int32]*process
	byID   map[int64]*process
	lastID int64
}

func newFamily() family { return family{byPID: map[int32]*process{}, byID: map[int64]*process{}} }

func (f *family) change(c tree.Change) {
	p := f.byPID[c.PID]
	switch {
	case c.Kind == tree.Forked:
		p = &process{pid: c.PID, parent: c.Parent, bornAt: c.Time, wasThere: c.Before}
		f.forget(f.byPID[c.PID])
		f.byPID[c.PID] = p
		if parent := f.byPID[c.Parent]; parent != nil {
			p.program, p.hasTorch, p.rank = parent.program, parent.hasTorch, parent.rank
			f.setImages(p, parent.images)
		}
	case p == nil:
	case c.Kind == tree.Executed:
		delete(f.byID, p.id)
		*p = process{pid: p.pid, parent: p.parent, bornAt: c.Time, hasStepped: p.hasStepped}
	case c.Kind == tree.Exited && p.images == nil:
		f.forget(p)
	case c.Kind == tree.Exited:
		p.endedAt = c.Time
	case c.Kind == tree.Mapped:
		f.noteMapping(p, c.Mapping)
	}
}

func (f *family) noteMapping(p *process, m tree.Mapping) {
	name := filepath.Base(m.Path)
	p.program, p.hasTorch = cmp.Or(p.program, m), p.hasTorch || m.IsTorch()
	isKnown := slices.ContainsFunc(p.images, func(image tree.Mapping) bool { return image.Start == m.Start || image.Path == m.Path })
	switch {
	case pythonFile.MatchString(name) && !isKnown && len(p.images) < maxImages:
		f.setImages(p, append(slices.Clone(p.images), m))
	// A program of any name may have Python built in.
	case strings.HasPrefix(name, "libtorch_python.so") && p.images == nil:
		f.setImages(p, []tree.Mapping{p.program})
	}
}

func (f *family) setImages(p *process, images []tree.Mapping) {
	if images != nil {
		delete(f.byID, p.id)
		f.lastID++
		p.id, p.images, p.problem = f.lastID, images, sampler.Problem{}
		f.byID[p.id] = p
	}
}

func (f *family) forget(p *process) {
	if p != nil {
		delete(f.byID, p.id)
		delete(f.byPID, p.pid)
	}
}

// pythons gives those that are running, oldest first.
func (f *family) pythons() []*process {
	running := slices.DeleteFunc(lo.Values(f.byID), func(p *process) bool { return p.endedAt != 0 })
	slices.SortFunc(running, func(a, b *process) int { return cmp.Or(cmp.Compare(a.bornAt, b.bornAt), cmp.Compare(a.pid, b.pid)) })
	for _, p := range running {
		// Polling names a parent only if the child still has its program.
		if p.parent == 0 {
			parent, _ := tree.ParentOf(p.pid)
			p.parent = cmp.Or(parent, -1)
		}
	}
	return running
}

// above gives the nearest ancestor that matches, or nil.
func (f *family) above(p *process, matches func(*process) bool) *process {
	for range maxDepth {
		if p = f.byPID[p.parent]; p == nil || matches(p) {
			return p
		}
	}
	return nil
}

// trainerAbove gives the nearest ancestor that has made a step, or nil.
func (f *family) trainerAbove(p *process) *process { return f.above(p, trains) }

func trains(p *process) bool { return p.hasStepped }

// isIdle is true of a launcher that waits for its Pythons, and of a process that waits to be given work.
func (f *family) isIdle(p *process) bool {
	latest := p.latest()
	if latest.awaitsChildren {
		isLauncher := func(ancestor *process) bool { return ancestor == p }
		for _, child := range f.byID {
			if child.endedAt == 0 && !child.isWorker && f.above(child, isLauncher) != nil {
				return true
			}
		}
	}
	return latest.isDormant
}

// isMain is true of a process that trains, or may be about to.
func (f *family) isMain(p *process, othersTrain bool) bool {
	return p.hasStepped || !p.isWorker && f.trainerAbove(p) == nil && (!othersTrain || p.rank != nil) && !f.isIdle(p)
}
