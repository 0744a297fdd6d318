package host

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/host/hosttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const mib = 1 << 20

// forking is a running testdata/forks.c.
type forking struct {
	t        testing.TB
	orders   io.Writer
	answers  *bufio.Reader
	job      *processSet
	memory   memoryWatcher
	trainers map[int32]bool
}

func startForks(t testing.TB, mebibytes, children, emptyGiB int) *forking {
	program := filepath.Join(t.TempDir(), "forks")
	if out, err := exec.Command("gcc", "-w", "-o", program, "testdata/forks.c").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	parent := exec.Command(program, fmt.Sprint(mebibytes), fmt.Sprint(children), fmt.Sprint(emptyGiB))
	orders, _ := parent.StdinPipe()
	answers, _ := parent.StdoutPipe()
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	f := &forking{t: t, orders: orders, answers: bufio.NewReader(answers)}
	f.job = newProcessSet("/proc", int32(parent.Process.Pid), mostDescriptors)
	t.Cleanup(func() { f.job.Close(); _, _ = parent.Process.Kill(), parent.Wait() })
	for pid := range strings.FieldsSeq(f.do("")) {
		f.job.Add(int32(*parseInt(pid)))
	}
	return f
}

func (f *forking) do(order string) string {
	_, _ = io.WriteString(f.orders, order)
	answer, err := f.answers.ReadString('\n')
	if err != nil {
		f.t.Fatal(err)
	}
	return strings.TrimSpace(answer)
}

func (f *forking) sample() (row trace.Host, err error) {
	f.job.Sample(&row, false)
	err = f.memory.Sample(&row, f.job, f.trainers)
	return row, err
}

// settled samples until every fork has been read afresh.
func (f *forking) settled(t *testing.T) (row trace.Host, err error) {
	since := time.Now()
	until(t, "each fork to be read", func() bool {
		row, err = f.sample()
		return f.memory.updating == nil && !slices.ContainsFunc(f.job.members[1:], func(p *process) bool {
			_, isKnown := f.memory.known[p]
			return p.running() && (!isKnown || f.memory.forks.states[p].read.Before(since))
		})
	})
	return row, err
}

// want holds the job's memory to the kernel's own count. Each figure is allowed five standard errors.
func (f *forking) want(t *testing.T, size, copied, mostCopied float64) {
	t.Helper()
	row, err := f.settled(t)
	if err != nil {
		t.Fatal(err)
	}
	var truth float64
	for _, p := range f.job.members {
		if kib := numberAfter(readText(f.job.dir(p.pid)+"/smaps_rollup"), "Pss_Anon:"); kib != nil {
			truth += float64(*kib) / 1024
		}
	}
	each := 5 * 0.025 * size
	all := each * math.Sqrt(float64(len(f.job.members)-1))
	near := func(what string, bytes *int64, want, within float64) {
		if got := float64(*bytes) / mib; math.Abs(got-want) > within {
			t.Errorf("%s is %.0f MiB, want %.0f", what, got, want)
		}
	}
	near("memory", row.MemoryBytes, truth, all)
	near("copied", row.CopiedBytes, copied, all)
	near("the most that a worker copied", row.WorkerCopiedBytes, mostCopied, each)
}

func TestForksAreCountedAsTheKernelCountsThem(t *testing.T) {
	f := startForks(t, 64, 3, 0)
	f.want(t, 64, 0, 0)
	f.do("c")
	f.want(t, 64, 96, 32)
	f.do("n")
	f.want(t, 64, 96, 32)
	f.trainers = map[int32]bool{}
	for pid := range f.job.byPID {
		f.trainers[pid] = true
	}
	f.want(t, 64, 96, 0)
}

func TestWhatAParentWritesIsNotCopiedByItsForks(t *testing.T) {
	for _, children := range []int{1, 4} {
		f := startForks(t, 64, children, 0)
		f.want(t, 64, 0, 0)
		f.do("p")
		f.want(t, 64, 0, 0)
	}
}

func TestWhatWasCopiedBeforeTheFirstSampleCounts(t *testing.T) {
	f := startForks(t, 64, 2, 0)
	f.do("c")
	f.want(t, 64, 64, 32)
}

func TestAForkThatCannotBeReadCountsInFull(t *testing.T) {
	f := startForks(t, 16, 3, 1024)
	row, err := f.settled(t)
	if spent := mostReadsSaved + f.memory.forks.reader.reads; spent > 3*mostProbes/2 {
		t.Errorf("it took %d reads, so each fork was searched", spent)
	}
	if !errors.Is(err, errSparse) || row.CopiedBytes != nil || *row.MemoryBytes < 48*mib {
		t.Errorf("%v, with %d bytes and %v copied", err, *row.MemoryBytes, row.CopiedBytes)
	}
}

func TestManyForksTakeTurnsWithinTheBudget(t *testing.T) {
	const children, seconds = 100, 40
	f := startForks(t, 16, children, 0)
	var row trace.Host
	f.job.Sample(&row, false)
	var w forkWatcher
	var known map[*process]inheritance
	for second := range seconds {
		known = w.update(forksOf(f.job, f.job.members), time.Unix(int64(second), 0))
		if affords := (mostReadsSaved + second*readsPerSecond) / (samplePages * 8 / 10); len(known) > affords {
			t.Fatalf("%d were read by second %d", len(known), second)
		}
	}
	hosttest.Want(t, fmt.Sprint(children), len(known))
	// Those that await their turn are not counted in full.
	if row, _ = f.sample(); *row.MemoryBytes > (16+2*children)*mib {
		t.Errorf("the job has %d MiB", *row.MemoryBytes/mib)
	}
}

func holding(k *kernel, pid, anonMiB, shmemMiB int) {
	k.Write(fmt.Sprintf(`%d/status RssAnon: %d kB\nRssFile: 999999 kB\nRssShmem: %d kB`, pid, anonMiB<<10, shmemMiB<<10))
}

func TestSharedMemoryCountsOnceForARankAndItsWorkers(t *testing.T) {
	k := newKernel(t)
	var w memoryWatcher
	want := func(figures string, nodeShmem *int64) {
		t.Helper()
		row := k.sample()
		row.NodeShmemBytes = nodeShmem
		k.Must(w.Sample(&row, k.job, nil))
		hosttest.Want(t, figures, row.MemoryBytes, row.ShmemBytes)
	}
	want("- -", nil)
	holding(k, firstPID, 1, 0)
	for rank := range 2 {
		pid := childPID + 10*rank
		k.fork(firstPID, pid)
		holding(k, pid, 2, 100)
		for worker := range 3 {
			k.fork(pid, pid+1+worker)
			holding(k, pid+1+worker, 1, 60)
		}
	}
	want(fmt.Sprint(211*mib, 200*mib), nil)
	// The node has too little for the ranks to have that much each.
	want(fmt.Sprint(131*mib, 120*mib), new(int64(120*mib)))
}

func TestAForkWhosePagesAreLockedHoldsUpNoSample(t *testing.T) {
	k := newKernel(t)
	k.fork(firstPID, childPID)
	k.stats[childPID].Flags, k.stats[childPID].Faults = forkedNoExec, 1000
	k.work(childPID, 0)
	holding(k, firstPID, 100, 0)
	holding(k, childPID, 103, 0)
	block(t, k.Tree, fmt.Sprintf("%d/maps", childPID))
	var w memoryWatcher
	for range 2 {
		row := k.sample()
		k.Must(w.Sample(&row, k.job, nil))
		hosttest.Want(t, fmt.Sprint(103*mib), row.MemoryBytes)
	}
}

func TestAForkThatExitsAsItIsReadIsNoProblem(t *testing.T) {
	tree := hosttest.New(t, "refused/maps\nrefused/status State: Z\nempty/maps\nempty/pagemap")
	tree.Must(os.Symlink("pagemap", tree.Root+"/refused/pagemap")) // Not even root can open a loop.
	for _, dir := range []string{"/refused", "/empty"} {
		var w forkWatcher
		known := w.update([]fork{{id: &process{}, dir: tree.Root + dir, anonBytes: 100 * mib}}, time.Now())
		hosttest.Want(t, "0", len(known))
	}
}

func FuzzAddressesLieInTheMappings(f *testing.F) {
	tracertest.Fuzz(f, 300, func(t *testing.T, maps string) {
		mappings := anonymousMappings(maps)
		for _, address := range spread(mappings, mib) {
			if !slices.ContainsFunc(mappings, func(m mapping) bool { return m.start <= address && address < m.start+m.size }) {
				t.Fatalf("%x is in none of %x", address, mappings)
			}
		}
	}, "55e999571000-55e99a571000 rw-p 00000000 00:00 0 [heap]\n7f0000000000-7f0040000000 rw-p 00000000 fe:00 12 /a b\n"+
		"7f1000000000-7f1000400000 rw-p 00000000 00:00 0\nffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0\n")
}

// BenchmarkForks samples once a second. It reports the CPU time that the job's memory takes, once what was saved up
// is spent, and the longest that the parent's mmap calls waited.
func BenchmarkForks(b *testing.B) {
	for _, size := range []struct{ mebibytes, children int }{{512, 3}, {8192, 3}, {512, 64}, {8192, 64}, {64, 1000}} {
		b.Run(fmt.Sprintf("%d MiB and %d forks", size.mebibytes, size.children), func(b *testing.B) {
			f := startForks(b, size.mebibytes, size.children, 0)
			_, _ = f.sample()
			var spent time.Duration
			var longest int
			for b.Loop() {
				_, _ = io.WriteString(f.orders, "m")
				for range 3 {
					var row trace.Host
					f.job.Sample(&row, false)
					before := cpuTime()
					_ = f.memory.Sample(&row, f.job, nil)
					spent += cpuTime() - before
					time.Sleep(time.Second)
				}
				waited, _ := strconv.Atoi(f.do(""))
				longest = max(longest, waited)
			}
			b.ReportMetric(100*spent.Seconds()/float64(3*b.N), "%-of-a-core")
			b.ReportMetric(float64(longest), "µs-longest-wait")
		})
	}
}
