package main

import (
	"context"
	"embed"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

//go:embed workloads/*.c workloads/*.py
var sources embed.FS

// timeout is how long a process may take to start, answer or end.
const timeout = 5 * time.Minute

// bench is what all sections share: the flags, and a scratch directory with the workloads and stand-ins built in it.
type bench struct {
	gpuprof, python, pySpy, bpftrace, duckDB, card string

	scale float64
	pairs int
	keep  bool

	ctx context.Context
	dir string
	// Jobs take turns on core. A job that runs beside another gets otherCore.
	core, otherCore string
	dirsMade        int
	spawned         []*process
}

func (b *bench) setUp() {
	// Jobs run in directories of their own.
	for _, tool := range []*string{&b.python, &b.pySpy, &b.bpftrace} {
		if strings.Contains(*tool, "/") {
			*tool = must(filepath.Abs(*tool))
		}
	}
	cores := must(must(procfs.Self()).NewStatus()).CpusAllowedList
	require(len(cores) >= 2, "this needs two cores: one for the job and one for its profiler")
	b.core, b.otherCore = fmt.Sprint(cores[len(cores)-1]), fmt.Sprint(cores[0])

	check(os.CopyFS(b.dir, sources))
	cards := tracertest.DescribeCards(slices.Repeat([]tracertest.Card{{
		BusyPct:         90,
		SMActivePct:     70,
		SMOccupancyPct:  30,
		TensorActivePct: 40,
		DRAMActivePct:   25,
		PowerW:          500,
		MemoryUsedBytes: 60 << 30,
	}}, ranksANode)...)
	check(os.WriteFile(b.path("cards"), []byte(cards), 0o644))
	b.output("gcc", "-O2", "-Wall", "-Werror", "-o", b.path("launch_turns"), b.path("workloads/launch_turns.c"), "-ldl")
	check(tracertest.BuildLauncher(b.path("launcher")))
	check(tracertest.BuildLibrary(b.path("libnvidia-ml.so.1"), "libnvidia-ml.so.1"))
	check(tracertest.BuildLibrary(b.path(emulated), libcuda))
	check(tracertest.BuildLibrary(b.path(stepped), libcuda, "-DSTEPPED"))
	// A file that the linker has just written is mapped in such large pieces that each process would count all of it.
	b.output("install", b.gpuprof, b.path("gpuprof"))
	b.gpuprof = b.path("gpuprof")
}

func (b *bench) describeMachine() {
	cpus := must(must(procfs.NewDefaultFS()).CPUInfo())
	facts := []string{fmt.Sprintf("%d CPUs (%s)", len(cpus), cpus[0].ModelName)}
	for _, argv := range [][]string{
		{"uname", "-srm"},
		{b.python, "-c", "import importlib.metadata as m; print('PyTorch', m.version('torch'))"},
		{b.pySpy, "--version"},
		{b.bpftrace, "--version"},
	} {
		_ = attempt(func() { facts = append(facts, b.output(argv...)) }) // Only some sections need each tool.
	}
	paragraph("Measured at scale %g on %s. CUDA and NVML are stand-ins.", b.scale, strings.Join(facts, ", "))
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

// discard removes what -keep would keep.
func (b *bench) discard(path string) {
	if b.keep {
		log.Printf("kept %s", path)
		return
	}
	_ = os.RemoveAll(path)
}

func (b *bench) scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * b.scale) }

func (b *bench) scaledCount(count, least int) int { return max(int(float64(count)*b.scale), least) }

// command ends with SIGTERM on an interrupt, which gpuprof and torchrun pass on.
func (b *bench) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, argv[0], argv[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// outcome is what a command printed, and what it took.
type outcome struct {
	output           string
	seconds, peakRSS float64
}

func execute(cmd *exec.Cmd) outcome {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	start := time.Now()
	output, err := cmd.Output()
	took := time.Since(start)
	require(err == nil, "%v: %v\n%s", cmd, err, &stderr)
	peakRSS := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	return outcome{strings.TrimSpace(string(output)), took.Seconds(), float64(peakRSS)}
}

func (b *bench) output(argv ...string) string { return execute(b.command(argv...)).output }

// isolate is attempt, and then ends any process that is still there.
func (b *bench) isolate(measure func()) error {
	defer func() {
		for _, p := range slices.Backward(b.spawned) {
			_ = p.cmd.Process.Signal(syscall.SIGTERM)
			_ = attempt(p.wait)
		}
		b.spawned = nil
	}()
	return attempt(measure)
}

// process is a child whose output goes to a log.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
	exit   error // set before exited closes
}

func (b *bench) spawn(cmd *exec.Cmd, log string) *process {
	file := must(os.Create(log))
	defer func() { _ = file.Close() }()
	cmd.Stdout, cmd.Stderr = file, file
	check(cmd.Start())
	p := &process{cmd: cmd, log: log, exited: make(chan struct{})}
	go func() {
		p.exit = cmd.Wait()
		close(p.exited)
	}()
	b.spawned = append(b.spawned, p)
	return p
}

func (p *process) output() string { return string(must(os.ReadFile(p.log))) }

// require adds the command and the end of its output to the failure.
func (p *process) require(ok bool, format string, args ...any) {
	if !ok {
		text := p.output()
		check(fmt.Errorf("%v: %s\n%s", p.cmd, fmt.Sprintf(format, args...), text[max(0, len(text)-3000):]))
	}
}

// awaitOutput waits until the process has printed text.
func (p *process) awaitOutput(text string) *process {
	for start := time.Now(); !strings.Contains(p.output(), text); {
		p.require(!p.exitsWithin(10*time.Millisecond) && time.Since(start) < timeout, "never printed %q", text)
	}
	return p
}

func (p *process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

func (p *process) wait() {
	if !p.exitsWithin(timeout) {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	p.require(p.exit == nil, "%v", p.exit)
}
