package hang

import (
	"iter"
	"time"

	"github.com/prometheus/procfs"
)

// A job does more than these in a second while it compiles, evaluates or saves, and far less while it waits.
const (
	workingFaults = 500
	workingBytes  = 1 << 20
	workingCPUs   = 0.3
)

// Signs is what a process's recent stacks show.
type Signs struct {
	// MayTrain says that it has loaded PyTorch, and is no launcher, worker or helper.
	MayTrain bool
	// InTorch says that it is inside a call to PyTorch, and AwaitsCell that it is a notebook with nothing to run.
	InTorch, AwaitsCell bool
	// IsVaried says that it runs through many functions, and Spins that it runs round a few.
	IsVaried, Spins bool
	// MovedAt is when it last went from one part of PyTorch to another.
	MovedAt int64
}

// Work looks for signs that a job is at something which leaves no marks. Its zero value is ready.
type Work struct {
	last map[int32]Usage
	at   int64
}

// Usage is what a process has done so far.
type Usage struct{ Faults, Bytes, CPUSeconds float64 }

// ReadUsage leaves out the processes that have gone.
func ReadUsage(pids iter.Seq[int32]) map[int32]Usage {
	all := map[int32]Usage{}
	for pid := range pids {
		if process, err := procfs.NewProc(int(pid)); err == nil {
			stat, _ := process.Stat()
			io, _ := process.IO()
			faults := stat.MinFlt + stat.CMinFlt + stat.MajFlt
			all[pid] = Usage{float64(faults), float64(io.RChar + io.WChar), stat.CPUTime()}
		}
	}
	return all
}

// Forget is for when the job is plainly going on, and is not being looked at.
func (w *Work) Forget() { *w = Work{} }

// Seen compares the job's processes with the last look. CPU time is no sign in one that spins.
// CUDA spins while it waits, so with it, only varied stacks show that a process does not.
func (w *Work) Seen(now int64, current map[int32]Usage, signs map[int32]Signs, usesCUDA bool) bool {
	seconds, previous := float64(now-w.at)/float64(time.Second), w.last
	w.last, w.at = current, now
	if previous == nil {
		return false
	}
	var grown Usage
	for pid, next := range current {
		last := previous[pid]
		if signs[pid].Spins || usesCUDA && !signs[pid].IsVaried {
			last.CPUSeconds = next.CPUSeconds
		}
		grown.Faults += max(next.Faults-last.Faults, 0)
		grown.Bytes += max(next.Bytes-last.Bytes, 0)
		grown.CPUSeconds += max(next.CPUSeconds-last.CPUSeconds, 0)
	}
	return grown.Faults > workingFaults*seconds || grown.Bytes > workingBytes*seconds ||
		grown.CPUSeconds > workingCPUs*seconds
}
