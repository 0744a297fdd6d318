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

// Work looks for signs that a job is at something which leaves no marks. Its zero value is ready.
type Work struct {
	last map[int32]usage
	at   int64
}

type usage struct{ faults, bytes, cpuSeconds float64 }

// Forget is for when the job is plainly going on, and is not being looked at.
func (w *Work) Forget() { *w = Work{} }

// Seen compares the job's processes with the last look. CPU time is no sign in one that spins.
// CUDA spins while it waits, so with it, only varied stacks show that a process does not.
func (w *Work) Seen(now int64, pids iter.Seq[int32], signs map[int32]Signs, usesCUDA bool) bool {
	seconds, current := float64(now-w.at)/float64(time.Second), map[int32]usage{}
	var grown usage
	for pid := range pids {
		process, err := procfs.NewProc(int(pid))
		if err != nil {
			continue
		}
		stat, _ := process.Stat()
		io, _ := process.IO()
		next := usage{float64(stat.MinFlt + stat.CMinFlt + stat.MajFlt), float64(io.RChar + io.WChar), stat.CPUTime()}
		current[pid] = next
		if w.last != nil {
			last := w.last[pid]
			if signs[pid].Spins || usesCUDA && !signs[pid].IsVaried {
				last.cpuSeconds = next.cpuSeconds
			}
			grown = usage{
				grown.faults + max(next.faults-last.faults, 0),
				grown.bytes + max(next.bytes-last.bytes, 0),
				grown.cpuSeconds + max(next.cpuSeconds-last.cpuSeconds, 0),
			}
		}
	}
	w.last, w.at = current, now
	return grown.faults > workingFaults*seconds || grown.bytes > workingBytes*seconds || grown.cpuSeconds > workingCPUs*seconds
}
