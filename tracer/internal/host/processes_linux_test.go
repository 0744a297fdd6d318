package host

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/host/hosttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"
)

// No real process has a pid this high.
const (
	launcherPID = 5_000_000 + iota
	firstPID
	childPID
	grandchildPID
)

// kernel keeps accounts as Linux does. A tick of work also writes a byte.
type kernel struct {
	hosttest.Tree
	stats map[int]*hosttest.Stat
	job   *processSet
	forks int
}

func newKernel(t testing.TB) *kernel {
	k := &kernel{Tree: hosttest.New(t, ""), stats: map[int]*hosttest.Stat{
		launcherPID: {State: "S", Ticks: 7, ChildTicks: 3}, firstPID: {State: "S", Parent: launcherPID, Pages: 1},
	}}
	k.work(launcherPID, 0)
	k.work(firstPID, 0)
	k.job = newProcessSet(k.Root, firstPID, 0)
	return k
}

func (k *kernel) work(pid, ticks int) {
	s := k.stats[pid]
	s.Ticks += ticks
	k.Write(fmt.Sprintf("%d/stat %s\n%[1]d/io write_bytes: %[3]d\\ncancelled_write_bytes: 9\n%[1]d/task/%[1]d/io write_bytes: %[4]d", pid, s, s.Ticks+s.ChildTicks, s.Ticks))
}

func (k *kernel) fork(parent, pid int) {
	k.forks++
	k.stats[pid] = &hosttest.Stat{State: "R", Parent: parent, Born: k.forks, Pages: 1}
	k.work(pid, 0)
	k.job.Add(int32(pid))
}

// vanish ends a process, and gives what its parent gains on waiting for it.
func (k *kernel) vanish(pid int) int {
	s := k.stats[pid]
	k.Remove(fmt.Sprint(pid))
	delete(k.stats, pid)
	return s.Ticks + s.ChildTicks
}

func (k *kernel) credit(pid, ticks int) {
	k.stats[pid].ChildTicks += ticks
	k.work(pid, 0)
}

func (k *kernel) reap(pid int) {
	parent := k.stats[pid].Parent
	k.credit(parent, k.vanish(pid))
}

func (k *kernel) sample() (row trace.Host) {
	k.job.Sample(&row, false)
	return row
}

func (k *kernel) wantWork(t *testing.T, ticks int) {
	t.Helper()
	row := k.sample()
	hosttest.Want(t, fmt.Sprint(ticks*tickNS, ticks), row.CPUNS, row.DiskWriteBytes)
}

func TestEveryTickIsCountedOnceInItsOwnSample(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		k, alive, unsampled := newKernel(t), []int{firstPID}, 0
		check := func(*rapid.T) {
			if row := k.sample(); *row.CPUNS != int64(unsampled*tickNS) || *row.DiskWriteBytes != int64(unsampled) || *row.Processes != int64(len(alive)) {
				r.Fatalf("%d ns, %d bytes, %d processes; want %d ticks, %d processes", *row.CPUNS, *row.DiskWriteBytes, *row.Processes, unsampled, len(alive))
			}
			unsampled = 0
		}
		reapNewest := func() {
			k.reap(alive[len(alive)-1])
			alive = alive[:len(alive)-1]
		}
		r.Repeat(map[string]func(*rapid.T){
			"sample": check,
			"fork": func(r *rapid.T) { // Pids are reused at once.
				k.fork(rapid.SampledFrom(alive).Draw(r, "parent"), firstPID+len(alive))
				alive = append(alive, firstPID+len(alive))
			},
			"work": func(r *rapid.T) {
				ticks := rapid.IntRange(1, 100).Draw(r, "ticks")
				k.work(rapid.SampledFrom(alive).Draw(r, "worker"), ticks)
				unsampled += ticks
			},
			"reap": func(*rapid.T) {
				if len(alive) > 1 {
					reapNewest()
				}
			},
		})
		k.work(launcherPID, 11)
		for len(alive) > 0 {
			reapNewest()
		}
		check(r)
	})
}

func TestAChildReapedJustAfterItsParentWasRead(t *testing.T) {
	k := newKernel(t)
	k.fork(firstPID, childPID)
	k.work(childPID, 500)
	k.wantWork(t, 500)
	k.work(childPID, 4)
	total := k.vanish(childPID)
	k.wantWork(t, 0)
	k.credit(firstPID, total)
	k.wantWork(t, 4)
}

func TestAChildThatNobodyWaitsForIsNotHeldAgainstItsParentForLong(t *testing.T) {
	k := newKernel(t)
	k.fork(firstPID, childPID)
	k.work(childPID, 500)
	k.wantWork(t, 500)
	k.vanish(childPID)
	k.wantWork(t, 0)
	k.wantWork(t, 0)
	k.work(firstPID, 9)
	k.wantWork(t, 9)
}

func TestAnOrphanIsStillCounted(t *testing.T) {
	k := newKernel(t)
	k.fork(firstPID, childPID)
	k.fork(childPID, grandchildPID)
	k.reap(childPID)
	k.stats[grandchildPID].Parent = 1
	k.work(grandchildPID, 30)
	k.wantWork(t, 30)
	k.vanish(grandchildPID)
	k.work(firstPID, 2)
	k.wantWork(t, 2)
}

func TestAZombieHasTimeAndNoMemory(t *testing.T) {
	k := newKernel(t)
	k.fork(firstPID, childPID)
	first := k.sample()
	k.stats[childPID].State = "Z"
	k.work(childPID, 3)
	second := k.sample()
	hosttest.Want(t, fmt.Sprint(2, 2*os.Getpagesize(), 1, os.Getpagesize(), 3*tickNS), first.Processes, first.RSSBytes, second.Processes, second.RSSBytes, second.CPUNS)
}

func TestWhatTheKernelDoesNotKeepIsNull(t *testing.T) {
	for _, schedstat := range []string{"", fmt.Sprintf("%d/task/%[1]d/schedstat 0 0 0", firstPID)} {
		k := newKernel(t)
		k.Remove(fmt.Sprintf("%d/io", firstPID))
		k.Write(schedstat)
		row := k.sample()
		hosttest.Want(t, "0 - - -", row.CPUNS, row.RunQueueWaitNS, row.DiskWriteBytes, row.ReadCallBytes)
	}
}

func TestRestingThreadsAreReadSeldomAndLoseNoWait(t *testing.T) {
	const threads = 60
	k := newKernel(t)
	set := func(thread int, waitedNS int64) {
		k.Write(fmt.Sprintf("%d/task/%d/schedstat 0 %d 1", firstPID, firstPID+thread, waitedNS))
	}
	k.stats[firstPID].Threads = threads
	k.work(firstPID, 0)
	for thread := range threads {
		set(thread, 0)
	}
	var waited int64
	calls := 0
	for sample := range int64(3 * restingEvery) {
		set(0, sample*10_000_000)
		set(1, sample)
		var row trace.Host
		calls += k.job.Sample(&row, sample == 3*restingEvery-1)
		if waited += *row.RunQueueWaitNS; *row.RunQueueWaitNS < 10_000_000 && sample > 0 {
			t.Fatalf("sample %d lacks the busy thread's wait", sample)
		}
	}
	hosttest.Want(t, fmt.Sprint((3*restingEvery-1)*10_000_001), waited)
	if everyThread := 3 * restingEvery * threads * 3; calls > everyThread/4 {
		t.Errorf("%d system calls, and reading every thread takes %d", calls, everyThread)
	}
}

func TestProcessesAndDescriptorsAreBounded(t *testing.T) {
	k := newKernel(t)
	k.job = newProcessSet(k.Root, firstPID, 3)
	k.fork(firstPID, childPID)
	k.fork(firstPID, grandchildPID)
	open := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		k.Must(err)
		return len(entries)
	}
	processes, held := k.sample().Processes, open()
	k.job.Close()
	hosttest.Want(t, "3 3 false", processes, held-open(), k.job.Overflowed)
	for pid := range int32(maxProcesses) {
		k.job.Add(grandchildPID + 1 + pid)
	}
	hosttest.Want(t, fmt.Sprint(maxProcesses, true), len(k.job.members), k.job.Overflowed)
}

func TestCPUsAreListedAsTheKernelDoes(t *testing.T) {
	var cpus unix.CPUSet
	none := formatCPUs(&cpus)
	for _, cpu := range []int{0, 1, 2, 5, 63, 64, 1023} {
		cpus.Set(cpu)
	}
	hosttest.Want(t, "- 0-2,5,63-64,1023", none, formatCPUs(&cpus))
}

func TestANewAffinityShowsInTheNextSample(t *testing.T) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	sleeper := exec.Command("sleep", "600")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() }()
	job := newProcessSet("/proc", int32(sleeper.Process.Pid), 0)
	job.Sample(&trace.Host{}, false)
	for cpu := range 1024 {
		if !allowed.IsSet(cpu) {
			continue
		}
		var one unix.CPUSet
		one.Set(cpu)
		if err := unix.SchedSetaffinity(sleeper.Process.Pid, &one); err != nil {
			t.Fatal(err)
		}
		var row trace.Host
		job.Sample(&row, false)
		if got := ptr.Deref(row.CPUsAllowed, ""); got != fmt.Sprint(cpu) {
			t.Errorf("pinned to CPU %d, it may run on %q", cpu, got)
		}
	}
}
