package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	libcuda = "libcuda.so.1"
	// runDir is where gpuprof writes, inside a job's directory.
	runDir = "run"
)

// job is a workload that waits for turns. Each of its ranks connects to the
// socket "turns" in its directory and sends its pid. It then answers each line
// that holds an amount of work with "START END STALLED MEDIAN", in nanoseconds,
// and exits when the socket closes.
type job struct {
	workload
	bench *bench
	dir   string
	argv  []string
	env   map[string]string
	// A blind gpuprof has no eBPF, and so sees no launch.
	isProfiled, isBlind bool

	// These are set once it has started.
	*process
	listener *net.UnixListener
	workers  []worker
	// done counts the steps or launches that each rank was given.
	done int
}

type worker struct {
	net.Conn
	replies *bufio.Reader
	pid     int
}

// timing is a turn as the workload timed it. Only launch_turns.c gives the
// time in launches of over 200 µs, and the median launch.
type timing struct{ elapsed, stalled, median time.Duration }

// prepare makes a directory for a bare job. Its libcuda is a copy, which no
// probe on another job can touch, and its paths are as long as any other's.
func (b *bench) prepare(w workload) *job {
	b.dirsMade++
	dir := b.path(fmt.Sprintf("job-%04d", b.dirsMade))
	j := &job{workload: w, bench: b, dir: dir, argv: b.commandLine(w), env: map[string]string{
		"PATH":                 os.Getenv("PATH"),
		"HOME":                 os.Getenv("HOME"),
		"TMPDIR":               dir,
		"LD_LIBRARY_PATH":      dir + ":" + b.dir,
		"STANDIN_NVML_CARDS":   b.path("cards"),
		"CUDA_VISIBLE_DEVICES": strings.Join(lo.Times(w.ranks(), strconv.Itoa), ","),
		"BENCH_CORE":           b.core,
		"BENCH_TORCH_PROFILER": "0",
		"GLOO_SOCKET_IFNAME":   "lo",
		"OMP_NUM_THREADS":      "1",
		"PYTHONHASHSEED":       "0",
		// Otherwise only the first job would compile the workloads.
		"PYTHONDONTWRITEBYTECODE": "1",
		// Left to adapt, glibc has some processes return memory and fault it in again at every step.
		"MALLOC_TRIM_THRESHOLD_": strconv.Itoa(1 << 30),
		"MALLOC_MMAP_THRESHOLD_": strconv.Itoa(32 << 20),
	}}
	check(os.Mkdir(dir, 0o755))
	if w.launches() {
		b.copyFile(j.path(libcuda), b.path(w.cuda))
	}
	return j
}

// prepareCommand is for a job that takes no turns.
func (b *bench) prepareCommand(cuda string, argv ...string) *job {
	j := b.prepare(workload{cuda: cuda})
	j.argv = argv
	return j
}

// copyFile syncs the copy, or the kernel would write it back in the middle of a measurement.
func (b *bench) copyFile(to, from string) {
	b.output("dd", "bs=32K", "conv=fsync", "if="+from, "of="+to)
}

func (j *job) path(name string) string { return filepath.Join(j.dir, name) }

// profile puts the job under gpuprof.
func (j *job) profile(flags ...string) *job {
	j.argv = slices.Concat([]string{j.bench.gpuprof, "run", "-o", runDir}, flags, []string{"--"}, j.argv)
	j.isProfiled = true
	return j
}

// pin keeps the job to one core, or with "" to none.
func (j *job) pin(core string) *job {
	j.env["BENCH_CORE"] = core
	return j
}

func (j *job) command() *exec.Cmd {
	cmd := j.bench.command(j.argv...)
	cmd.Dir = j.dir
	cmd.Env = lo.MapToSlice(j.env, func(name, value string) string { return name + "=" + value })
	slices.Sort(cmd.Env)
	return cmd
}

// start starts the job, and waits until it can take a turn.
func (j *job) start() *job {
	j.launch()
	j.awaitReady()
	return j
}

func (j *job) launch() {
	j.listener = must(net.ListenUnix("unix", &net.UnixAddr{Name: j.path("turns")}))
	j.process = j.bench.spawn(j.command(), j.path("job.log"))
	go func() {
		<-j.exited
		_ = j.listener.Close()
	}()
}

// startBeside starts a program that watches the job.
func (j *job) startBeside(argv ...string) *process {
	return j.bench.spawn(j.bench.command(argv...), j.path("beside.log"))
}

func (j *job) awaitReady() {
	_ = j.listener.SetDeadline(time.Now().Add(timeout))
	for range j.ranks() {
		conn, err := j.listener.Accept()
		j.require(err == nil, "never got ready: %v", err)
		w := worker{Conn: conn, replies: bufio.NewReader(conn)}
		j.read(w, &w.pid)
		j.workers = append(j.workers, w)
	}
}

func (j *job) read(w worker, values ...any) {
	_ = w.SetReadDeadline(time.Now().Add(timeout))
	_, err := fmt.Fscanln(w.replies, values...)
	j.require(err == nil, "did not answer: %v", err)
}

// take has the job do some work, timed from its first rank's start to its last one's end.
func (j *job) take(work int) timing {
	j.order(work)
	return j.collect()
}

func (j *job) order(work int) {
	j.done += work
	for _, w := range j.workers {
		_, _ = fmt.Fprintln(w, work) // A rank that has gone shows in collect.
	}
}

func (j *job) collect() (t timing) {
	first, last := time.Duration(math.MaxInt64), time.Duration(0)
	for _, w := range j.workers {
		var start, end time.Duration
		j.read(w, &start, &end, &t.stalled, &t.median)
		first, last = min(first, start), max(last, end)
	}
	t.elapsed = last - first
	return t
}

// work gives the job one turn after another, and at least one.
func (j *job) work(length time.Duration) {
	start := time.Now()
	j.take(j.turn)
	for time.Since(start) < length {
		j.take(j.turn)
	}
}

// hangUp lets the job exit by itself.
func (j *job) hangUp() {
	for _, w := range j.workers {
		_ = w.Close()
	}
	j.wait()
}

// finish ends the job, and fails unless gpuprof did for it all that it would for a real one: a profiler that records
// nothing is very cheap. sampled says that it must have sampled the launches. A bare job's report is empty.
func (j *job) finish(sampled bool) (r report) {
	j.hangUp()
	if !j.isProfiled {
		return r
	}
	r = j.bench.reportOf(j.path(runDir))
	want := func(ok bool, what string) {
		require(ok, "%s: gpuprof %s; losses %v; unmeasured %v", j.title, what, r.Losses, r.Unmeasured)
	}
	steps := j.done * j.ranks()
	want(!j.trains() || r.Steps.Total >= steps, fmt.Sprintf("recorded %d of %d steps", r.Steps.Total, steps))
	want(len(r.GPUs) == j.ranks(), fmt.Sprintf("saw %d of %d GPUs", len(r.GPUs), j.ranks()))
	if j.isBlind {
		want(r.launches().Count == 0, "had eBPF after all")
	} else if j.launches() {
		want(r.launches().Count > 0, "recorded no launch")
		want(!sampled || r.launches().Estimated, "never sampled the launches")
	}
	return r
}

// recorded reads the steps and calls of a profiled job's run, which must have no damage.
func (j *job) recorded() (steps []trace.Step, calls []trace.Call) {
	check(errors.Join(must(trace.Open(j.path(runDir))).Scan(func(rows trace.Rows) {
		steps, calls = append(steps, rows.Steps...), append(calls, rows.Calls...)
	})...))
	return steps, calls
}

// report is the part of gpuprof's JSON report that the benchmark reads.
type report struct {
	Steps struct {
		Total    int
		Duration struct {
			P99NS float64 `json:"p99_ns"`
		}
	}
	Device struct {
		Kernels []struct {
			TotalNS float64 `json:"total_ns"`
		}
	}
	Calls      []call
	GPUs       []struct{}
	Overhead   trace.Overhead
	Losses     map[string]int64
	Unmeasured []trace.Unmeasured
}

type call struct {
	API       string
	Count     float64
	Estimated bool
	CountLow  float64 `json:"count_low"`
	CountHigh float64 `json:"count_high"`
	P50NS     float64 `json:"p50_ns"`
}

func decode[T any](text string) (value T) {
	check(json.Unmarshal([]byte(text), &value))
	return value
}

func (b *bench) reportOf(dir string) report {
	return decode[report](b.output(b.gpuprof, "report", "--format", "json", dir))
}

func (r report) launches() call {
	return lo.FindOrElse(r.Calls, call{}, func(c call) bool { return c.API == "cuLaunchKernel" })
}
