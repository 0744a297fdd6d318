package host

import (
	"os"
	"strconv"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"
)

const (
	// restingEvery is how many samples apart resting threads are read. Their
	// counters keep running, so this makes a wait late and does not lose it.
	restingEvery = 16
	// A thread rests if it ran and waited for less than this in a sample.
	restingNS = 2_000_000
)

// threads follows run-queue wait, which the kernel keeps only for each thread
// and forgets when that ends. Most threads of a training process sleep.
type threads struct {
	dir          string
	byID         map[int]*thread
	pid, samples int
	stale        bool
	// measured is whether the kernel has given a figure for any thread.
	measured bool
	// cpus are those that any thread may run on, and mainCPUs those of the main thread.
	cpus, mainCPUs unix.CPUSet
}

type thread struct {
	file            kernelFile
	ranNS, waitedNS int64
	// readAt is the sample in which it was last read.
	readAt  int
	resting bool
}

// wait gives the time that the threads were found to have waited since the last call.
func (t *threads) wait(f *fileBudget, count int, all bool) *int64 {
	t.samples++
	// The pid keeps processes from all taking their turns in one sample.
	all = all || (t.pid+t.samples)%restingEvery == 0
	if t.wasRepinned(f) || all || t.stale || count != len(t.byID) {
		t.list(f)
	}
	var waited int64
	for _, th := range t.byID {
		if th.resting && !all {
			continue
		}
		text, err := f.read(&th.file, th.readAt > 0 && !th.resting)
		var words [3]string
		// A kernel that keeps no such statistics has no file, or three zeros.
		if err != nil || !splitWords(text, words[:]) || words[2] == "0" {
			t.stale, th.resting = t.stale || t.measured && err != nil, !t.measured
			continue
		}
		t.measured = true
		waited += th.advance(lo.FromPtr(parseInt(words[0])), lo.FromPtr(parseInt(words[1])), t.samples)
		if th.resting {
			f.close(&th.file)
		}
	}
	return lo.Ternary(t.measured, &waited, nil)
}

// wasRepinned is true of a process that was first seen before taskset, or the job itself, had chosen its CPUs.
func (t *threads) wasRepinned(f *fileBudget) bool {
	before := t.mainCPUs
	f.calls++
	return unix.SchedGetaffinity(t.pid, &t.mainCPUs) == nil && t.mainCPUs != before
}

func (th *thread) advance(ranNS, waitedNS int64, sample int) (waited int64) {
	if ranNS < th.ranNS || waitedNS < th.waitedNS { // Another thread has taken the id.
		th.ranNS, th.waitedNS = 0, 0
	}
	waited = waitedNS - th.waitedNS
	// A thread that is new may be about to start work.
	th.resting = th.readAt > 0 && ranNS-th.ranNS+waited < restingNS*int64(sample-th.readAt)
	th.ranNS, th.waitedNS, th.readAt = ranNS, waitedNS, sample
	return waited
}

func (t *threads) list(f *fileBudget) {
	tasks, err := os.ReadDir(t.dir)
	if err != nil {
		return
	}
	f.calls += 4 + len(tasks)
	listed := make(map[int]*thread, len(tasks))
	t.stale, t.cpus = false, unix.CPUSet{}
	for _, task := range tasks {
		id, _ := strconv.Atoi(task.Name())
		listed[id] = t.byID[id]
		if listed[id] == nil {
			listed[id] = &thread{file: kernelFile{Path: t.dir + "/" + task.Name() + "/schedstat"}}
		}
		delete(t.byID, id)
		var cpus unix.CPUSet
		if unix.SchedGetaffinity(id, &cpus) == nil {
			mergeCPUs(&t.cpus, &cpus)
		}
	}
	t.close(f)
	t.byID = listed
}

func (t *threads) close(f *fileBudget) {
	for _, th := range t.byID {
		f.close(&th.file)
	}
}
