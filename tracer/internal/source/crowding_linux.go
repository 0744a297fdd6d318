package source

import (
	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"
)

// Crowding is how many training processes have had to share a core, and at least 1. Those that
// do also wait for each other's marks and probes, so the job slows by that many times what one pays.
func (j *Job) Crowding() float64 { return max(j.crowding, 1) }

// BudgetOfProcess is the share of its time that each process may pay. A budget of 1 has no limit.
func (j *Job) BudgetOfProcess() float64 {
	if j.Budget >= 1 {
		return j.Budget
	}
	return j.Budget / j.Crowding()
}

// crowdingOf finds the set of cores that has the most processes confined to it, for its size.
func crowdingOf(pids map[int32]bool) (most float64) {
	sharing := map[unix.CPUSet]int{}
	for pid := range pids {
		var cores unix.CPUSet
		if unix.SchedGetaffinity(int(pid), &cores) == nil {
			sharing[cores]++
			most = max(most, float64(sharing[cores])/float64(cores.Count()))
		}
	}
	return most
}

// AddCost adds one source's share to a figure of the manifest's Overhead.
func AddCost(figure **float64, percent float64) { *figure = new(ptr.Deref(*figure, 0) + percent) }
