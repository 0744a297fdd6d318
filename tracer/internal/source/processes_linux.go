package source

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/wrap/job"
)

const (
	maxPlaces = 1 << 14
	// execTicks is about ten seconds.
	execTicks = 40
)

// marksVariable is the one in which a job finds its pipe.
const marksVariable = "GPUPROF_MARKS"

// Follow hands over what has happened in the process tree, having taken note of it.
func (j *Job) Follow(now int64, visit func(tree.Change)) {
	j.Tree.Changes(now, func(c tree.Change) {
		switch c.Kind {
		case tree.Forked:
			j.Processes++
			j.Members[c.PID] = true
			delete(j.Places, c.PID)
			j.unread[c.PID] = 0
		case tree.Executed:
			delete(j.learnt, c.PID)
			j.unread[c.PID] = 0
		case tree.Exited:
			delete(j.unread, c.PID)
			delete(j.learnt, c.PID)
			delete(j.Members, c.PID)
			delete(j.Trainers, c.PID)
		case tree.Mapped:
			j.noteMapping(c, visit)
		}
		visit(c)
	})
}

func (j *Job) noteMapping(c tree.Change, visit func(tree.Change)) {
	switch name := filepath.Base(c.Path); {
	case name == "srun":
		j.RanSrun = true
	case c.IsTorch():
		j.LoadedTorch = true
	case c.IsCUDA():
		j.LoadedCUDA = true
	}
	// A process that has mapped a library is past its exec.
	if _, unread := j.unread[c.PID]; unread && (c.IsTorch() || c.IsCUDA()) {
		j.identify(c.PID, tree.Environ(c.PID), visit)
	}
}

// ReadEnvironments is for a tick, by which most short-lived processes are gone. An environment
// reads as empty until its exec is complete, which on a slow file system can take seconds.
func (j *Job) ReadEnvironments(visit func(tree.Change)) {
	for pid, tries := range j.unread {
		if environ := tree.Environ(pid); len(environ) > 0 || tries == execTicks {
			j.identify(pid, environ, visit)
		} else {
			j.unread[pid]++
		}
	}
}

func (j *Job) identify(pid int32, environ []string, visit func(tree.Change)) {
	delete(j.unread, pid)
	if j.Awaited && len(j.Command) == 0 {
		j.adopt(j.eldestAbove(pid))
	}
	if len(j.Places) >= maxPlaces {
		maps.DeleteFunc(j.Places, func(pid int32, _ job.Place) bool { return !j.Members[pid] })
	}
	switch place := job.PlaceOf(environ); {
	case j.learnt[pid]:
	case place.Rank != nil:
		j.Places[pid] = place
	case len(environ) > 0:
		delete(j.Places, pid)
	}
	visit(tree.Change{Kind: tree.Identified, PID: pid, Environ: environ})
}

// eldestAbove gives the job's process from which one descends. A scan can find a script and its children at once.
func (j *Job) eldestAbove(pid int32) int32 {
	for {
		parent, _ := tree.ParentOf(pid)
		// In a job of root's, Slurm's own process can be among the members.
		if !j.Members[parent] || strings.Contains(strings.Join(tree.Command(parent), " "), "slurmstepd") {
			return pid
		}
		pid = parent
	}
}

// adopt fills in what a hook was not told of an awaited job, from its first process and then from the first to train.
func (j *Job) adopt(pid int32) {
	if !j.Awaited {
		return
	}
	if command := tree.Command(pid); len(command) > 0 {
		j.Command = command
	}
	if own := job.Identify(tree.Environ(pid)); own != nil && j.Job != nil {
		known := *j.Job
		known.Name = cmp.Or(known.Name, own.Name)
		known.ArrayID = cmp.Or(known.ArrayID, own.ArrayID)
		known.Index = cmp.Or(known.Index, own.Index)
		j.Job = &known
	}
}

// MayProbe leaves to the job's own gpuprof the processes that it runs, lest they pay twice.
func (j *Job) MayProbe(pid int32) bool {
	isPipe := func(variable string) bool {
		pipe, isSet := strings.CutPrefix(variable, marksVariable+"=")
		return isSet && filepath.Dir(pipe) != j.Scratch && isAnothersPipe(pid, pipe)
	}
	if j.Awaited && slices.ContainsFunc(tree.Environ(pid), isPipe) {
		j.RanGpuprof = true
		return false
	}
	return tree.IsUsers(pid)
}

// isAnothersPipe is false for one that is not there, as when the variable came with srun from another node.
func isAnothersPipe(pid int32, path string) bool {
	_, err := os.Lstat(fmt.Sprintf("/proc/%d/root/%s", pid, path))
	return !errors.Is(err, fs.ErrNotExist)
}

// RankOf gives the rank in a process's environment, or nil.
func RankOf(pid int32) *int32 { return job.PlaceOf(tree.Environ(pid)).Rank }
