package host

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/internal/host/hosttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var healthy = "7/stat " + hosttest.Stat{State: "R", Ticks: 5}.String() + `
	loadavg 1.5 1 1 1/1 1
	class/hwmon/hwmon0/name coretemp
	class/hwmon/hwmon0/temp1_label Package id 0
	class/hwmon/hwmon0/temp1_input 61000
	class/hwmon/hwmon1/temp1_label Inlet
	class/hwmon/hwmon1/temp1_input 22000
	class/infiniband/mlx5_0/ports/1/state 4: ACTIVE
	class/infiniband/mlx5_1/ports/1/state 4: ACTIVE
	`

func start(tree hosttest.Tree, interval time.Duration) *Sampler {
	return Start(Options{PID: 7, Origin: trace.Origin{Host: "node1"}, Recorder: "r1", Interval: interval, Proc: tree.Root, Sys: tree.Root})
}

// block makes opening a file hang until the test ends.
func block(t *testing.T, tree hosttest.Tree, name string) {
	path := filepath.Join(tree.Root, name)
	tree.Remove(name)
	tree.Must(unix.Mkfifo(path, 0o644))
	t.Cleanup(func() {
		if writer, err := os.OpenFile(path, os.O_RDWR, 0); err == nil {
			_, _ = os.Remove(path), writer.Close()
		}
	})
}

func until(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func untilUnmeasured(t *testing.T, s *Sampler, whats ...string) {
	t.Helper()
	until(t, strings.Join(whats, " and "), func() bool {
		return slices.EqualFunc(manifestOf(s).Unmeasured, whats, func(u trace.Unmeasured, what string) bool { return u.What == what && u.Remedy != "" })
	})
}

func TestClosingAtOnceStillGivesRows(t *testing.T) {
	s := start(hosttest.New(t, healthy), time.Hour)
	s.Close()
	s.ended.Wait()
	rows, ports := s.Take()
	if len(rows) != 1 || len(ports) != 2 {
		t.Fatalf("%d rows and %d ports", len(rows), len(ports))
	}
	hosttest.Want(t, "node1 r1 50000000 1.5 node1 r1 ACTIVE /proc", rows[0].Host, rows[0].Recorder, rows[0].CPUNS, rows[0].Load1,
		ports[0].Host, ports[0].Recorder, ports[0].State, manifestOf(s).Sources["host"])
	untilUnmeasured(t, s)
}

func TestAStuckSensorAndPortCostOnlyThemselves(t *testing.T) {
	tree := hosttest.New(t, healthy)
	block(t, tree, "class/hwmon/hwmon1/temp1_input")
	block(t, tree, "class/infiniband/mlx5_1/ports/1/state")
	s := start(tree, 5*time.Millisecond)
	defer s.Close()
	untilUnmeasured(t, s, "inlet temperature", "port mlx5_1/1")
	s.Take()
	var rows []trace.Host
	var ports []trace.Port
	until(t, "more rows", func() bool {
		newRows, newPorts := s.Take()
		rows, ports = append(rows, newRows...), append(ports, newPorts...)
		return len(rows) > 1 && len(ports) > 0 && rows[len(rows)-1].CPUTemperatureC != nil
	})
	last, before := rows[len(rows)-1], rows[len(rows)-2]
	hosttest.Want(t, "61 - 1.5 mlx5_0 true", last.CPUTemperatureC, last.InletTemperatureC, last.Load1, ports[0].Device,
		last.Time.Sub(before.Time) == time.Duration(last.IntervalNS))
}

func TestAStuckProcessHoldsUpNeitherStartNorClose(t *testing.T) {
	tree := hosttest.New(t, healthy)
	block(t, tree, "7/stat")
	s := start(tree, time.Second)
	s.Close()
	untilUnmeasured(t, s, jobFigures.what)
}

func TestAnOldReadingIsNotRepeated(t *testing.T) {
	var g gauge
	g.reading.Store(&reading{new(1.0), time.Now().Add(-time.Second)})
	hosttest.Want(t, "-", g.latest())
}

func TestWhatExistsAndCannotBeReadIsExplained(t *testing.T) {
	s := start(hosttest.New(t, healthy+"class/hwmon/hwmon0/temp1_input ?\nclass/infiniband/mlx5_0/ports/1/counters/link_downed 255"), 5*time.Millisecond)
	defer s.Close()
	untilUnmeasured(t, s, "CPU temperature", "some counts of port mlx5_0/1")
}

func TestRowsThatAreNotTakenAreCounted(t *testing.T) {
	var s Sampler
	for range queuedRows + 3 {
		enqueue(&s, &s.rows, trace.Host{})
	}
	hosttest.Want(t, "4096 3", len(s.rows), manifestOf(&s).Losses["host_samples_dropped"])
}

// TestMain lets the benchmark start this program as a process with many threads.
func TestMain(m *testing.M) {
	if threads, err := strconv.Atoi(os.Getenv("HOST_TEST_THREADS")); err == nil {
		for range threads {
			go func() {
				runtime.LockOSThread()
				select {}
			}()
		}
		_, _ = os.Stdout.WriteString("ready\n")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	os.Exit(m.Run())
}

// BenchmarkSample reports a sample's CPU time as a share of the time until the next.
func BenchmarkSample(b *testing.B) {
	for _, size := range []struct {
		name           string
		ranks, workers int
	}{{"1 rank", 1, 0}, {"8 ranks and 64 workers", 8, 64}, {"2000 processes", 1, 2000}} {
		b.Run(size.name, func(b *testing.B) {
			s := &Sampler{}
			for range size.ranks {
				rank := exec.Command(os.Args[0])
				rank.Env = []string{"HOST_TEST_THREADS=56"}
				ready, _ := rank.StdoutPipe()
				_, _ = rank.StdinPipe()
				s.opts.PID = spawn(b, rank)
				s.AddProcess(s.opts.PID)
				_, _ = bufio.NewReader(ready).ReadString('\n')
			}
			for range size.workers {
				s.AddProcess(spawn(b, exec.Command("sleep", "600")))
			}
			j := watchJob(Options{PID: s.opts.PID, Proc: "/proc", Sys: "/sys"})
			defer j.close()
			for range 3 {
				s.sampleJob(j, false)
			}
			var spent, covered time.Duration
			for b.Loop() {
				time.Sleep(50 * time.Millisecond) // Caches cool between real samples.
				before := cpuTime()
				covered += time.Second * intervalsFor(s.sampleJob(j, false))
				spent += cpuTime() - before
			}
			b.ReportMetric(float64(spent)/float64(b.N), "ns/op")
			b.ReportMetric(covered.Seconds()/float64(b.N), "s-apart")
			b.ReportMetric(100*float64(spent)/float64(covered), "%-of-a-core")
		})
	}
}

func spawn(b *testing.B, command *exec.Cmd) int32 {
	if err := command.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	return int32(command.Process.Pid)
}

func cpuTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now)
	return time.Duration(now.Nano())
}

func manifestOf(s *Sampler) trace.Manifest {
	m := trace.Manifest{Sources: map[string]string{}, Losses: map[string]int64{}}
	s.Describe(&m)
	return m
}
