package main

import (
	"context"
	"embed"
	"errors"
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

const standInCards = 8

// bench is what all sections share: the options, a scratch directory with the
// workloads and stand-ins built in it, and the page of results.
type bench struct {
	options
	ctx  context.Context
	dir  string
	page page
	// Jobs take turns on core. A job that runs beside another gets otherCore.
	core, otherCore string
	dirsMade        int
	// stated has, by contender, the seconds that each run of the current workload says that it took from a step.
	stated map[string][]float64
}

func (b *bench) setUp() {
	// Jobs run in directories of their own.
	for _, tool := range []*string{&b.gpuprof, &b.python, &b.pySpy, &b.bpftrace} {
		if strings.Contains(*tool, "/") {
			*tool = must(filepath.Abs(*tool))
		}
	}
	cores := must(must(procfs.Self()).NewStatus()).CpusAllowedList
	if len(cores) < 2 {
		failf("this needs two cores: one for the job and one for its profiler")
	}
	b.core, b.otherCore = fmt.Sprint(cores[len(cores)-1]), fmt.Sprint(cores[0])
	b.dir = must(os.MkdirTemp("", "gpuprof-bench-"))
	b.build()
	// The file that the linker has just written is mapped in such large pieces that each process would count all of it.
	b.output("install", b.gpuprof, b.path("gpuprof"))
	b.gpuprof = b.path("gpuprof")
}

func (b *bench) close() {
	if b.keep {
		log.Printf("kept %s", b.dir)
		return
	}
	_ = os.RemoveAll(b.dir)
}

func (b *bench) build() {
	check(os.CopyFS(b.dir, sources))
	card := tracertest.Card{
		BusyPct:         90,
		SMActivePct:     70,
		SMOccupancyPct:  30,
		TensorActivePct: 40,
		DRAMActivePct:   25,
		PowerW:          500,
		MemoryUsedBytes: 60 << 30,
	}
	cards := tracertest.DescribeCards(slices.Repeat([]tracertest.Card{card}, standInCards)...)
	b.output("gcc", "-O2", "-Wall", "-Werror", "-o", b.path("launch_turns"), b.path("workloads/launch_turns.c"), "-ldl")
	check(errors.Join(
		os.WriteFile(b.path("cards"), []byte(cards), 0o644),
		tracertest.Compile(b.path("launcher"), "launcher.c", "-ldl"),
		tracertest.BuildLibrary(b.path("libnvidia-ml.so.1"), "libnvidia-ml.so.1"),
		tracertest.BuildLibrary(b.path(string(emulated)), "libcuda.so.1"),
		tracertest.BuildLibrary(b.path(string(stepped)), "libcuda.so.1", "-DSTEPPED")))
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * b.scale) }

// command ends with SIGTERM on an interrupt, which gpuprof and torchrun pass on.
func (b *bench) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, argv[0], argv[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

func (b *bench) output(argv ...string) string { return must(outputOf(b.command(argv...))) }

func outputOf(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, stderr.String())
	}
	return strings.TrimSpace(string(out)), nil
}

func (b *bench) describeMachine() {
	model, threads := "unknown CPU", 0
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			model, threads = cpus[0].ModelName, len(cpus)
		}
	}
	facts := []string{fmt.Sprintf("%d CPUs (%s)", threads, model)}
	for _, argv := range [][]string{
		{"uname", "-srm"},
		{b.python, "-c", "import importlib.metadata as m; print('PyTorch', m.version('torch'))"},
		{b.pySpy, "--version"},
		{b.bpftrace, "--version"},
	} {
		if version, err := outputOf(b.command(argv...)); err == nil {
			facts = append(facts, version)
		}
	}
	b.page.text("Measured at scale %g on %s. CUDA and NVML are stand-ins.", b.scale, strings.Join(facts, ", "))
}
