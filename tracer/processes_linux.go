package tracer

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/marks"
	"github.com/gpuprof/gpuprof/tracer/internal/probes"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/wrap/job"
)

const (
	maxPlaces       = 1 << 14
	maxEnvironBytes = 2 << 20
	maxCommandBytes = 64 << 10
	execTicks       = 10 * ticksPerSecond
)

var shells = []string{"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "busybox", "make"}

func (r *Recorder) change(c tree.Change) {
	r.noteCopier(c)
	switch c.Kind {
	case tree.Forked:
		if r.manifest.Processes++; r.host == nil {
			r.startHost(c.PID)
		}
		r.members[c.PID] = true
		delete(r.places, c.PID)
		r.host.AddProcess(c.PID)
		r.unread[c.PID] = 0
	case tree.Executed:
		r.unread[c.PID] = 0
	case tree.Exited:
		delete(r.unread, c.PID)
		delete(r.members, c.PID)
		delete(r.trainers, c.PID)
		r.gpu.RemoveProcess(c.PID)
		r.host.RemoveProcess(c.PID)
	case tree.Mapped:
		r.sawSrun = r.sawSrun || filepath.Base(c.Path) == "srun"
		r.sawShell = r.sawShell || slices.Contains(shells, filepath.Base(c.Path))
		if probes.IsTorch(c.Path) {
			r.sawTorch = true
			r.takeEnvironment(c.PID)
		}
		if probes.IsCUDA(c.Path) {
			r.sawCUDA = true
			r.takeEnvironment(c.PID)
			r.gpu.UsesCUDA(c.PID)
		}
	}
	r.noteInvolved(c)
	if r.probes != nil {
		r.probes.Change(c)
	}
	if r.marks != nil {
		r.marks.Change(c)
	}
}

// Environments are read on a tick, by which most short-lived processes are gone. One reads
// as empty until its exec is complete, which on a slow file system can take seconds.
func (r *Recorder) readEnvironments() {
	for pid, tries := range r.unread {
		if environ := environOf(pid); len(environ) > 0 || tries == execTicks {
			r.setEnvironment(pid, environ)
		} else {
			r.unread[pid]++
		}
	}
}

// takeEnvironment is for a process that has mapped a library, and so is past its exec.
func (r *Recorder) takeEnvironment(pid int32) {
	if _, unread := r.unread[pid]; unread {
		r.setEnvironment(pid, environOf(pid))
	}
}

func (r *Recorder) setEnvironment(pid int32, environ []string) {
	delete(r.unread, pid)
	r.gpu.AddProcess(pid, environ)
	r.adopt(pid, false)
	if len(r.places) >= maxPlaces {
		maps.DeleteFunc(r.places, func(pid int32, _ job.Place) bool { return !r.members[pid] })
	}
	if place := job.PlaceOf(environ); place.Rank != nil {
		r.places[pid] = place
	} else if len(environ) > 0 {
		delete(r.places, pid)
	}
}

// adopt fills in what a hook was not told of an awaited job, from its first process and then from the first to train.
func (r *Recorder) adopt(pid int32, trains bool) {
	if r.opts.Await == nil || len(r.manifest.Command) > 0 && !trains {
		return
	}
	if command := commandOf(pid); len(command) > 0 {
		r.manifest.Command = command
	}
	if own := job.Identify(environOf(pid)); own != nil && r.manifest.Job != nil {
		known := *r.manifest.Job
		known.Name, known.ArrayID, known.Index = cmp.Or(known.Name, own.Name), cmp.Or(known.ArrayID, own.ArrayID), cmp.Or(known.Index, own.Index)
		r.manifest.Job = &known
	}
}

// mayProbe leaves to the job's own gpuprof the processes that it runs, lest they pay twice.
func (r *Recorder) mayProbe(pid int32) bool {
	if r.opts.Await != nil && slices.ContainsFunc(environOf(pid), func(v string) bool { return strings.HasPrefix(v, marks.Variable+"=") }) {
		r.sawWrapper = true
		return false
	}
	return tree.IsUsers(pid)
}

func environOf(pid int32) []string { return wordsOf(pid, "environ", maxEnvironBytes) }

func commandOf(pid int32) []string { return wordsOf(pid, "cmdline", maxCommandBytes) }

func wordsOf(pid int32, name string, limit int64) []string {
	file, err := os.Open(fmt.Sprintf("/proc/%d/%s", pid, name))
	if err != nil {
		return []string{}
	}
	defer func() { _ = file.Close() }()
	if text, _ := io.ReadAll(io.LimitReader(file, limit)); len(text) > 0 {
		return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	}
	return []string{}
}

func rankOf(pid int32) *int32 { return job.PlaceOf(environOf(pid)).Rank }
