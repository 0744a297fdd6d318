package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	libcuda = "libcuda.so.1"
	// runDir is where gpuprof writes, inside a job's directory.
	runDir = "run"
)

// launch says how to start a workload.
type launch struct {
	workload
	dir  string
	argv []string
	env  map[string]string
	// isBlind says that gpuprof has no eBPF, and so sees no launch.
	isBlind bool
}

// prepare makes a directory for a bare job. Its libcuda is a copy, which no
// probe on another job can touch, and its paths are as long as any other's.
func (b *bench) prepare(w workload) *launch {
	b.dirsMade++
	dir := b.path(fmt.Sprintf("job-%04d", b.dirsMade))
	cards := make([]string, w.ranks)
	for i := range cards {
		cards[i] = strconv.Itoa(i)
	}
	l := &launch{workload: w, dir: dir, argv: b.commandLine(w), env: map[string]string{
		"PATH":                 os.Getenv("PATH"),
		"HOME":                 os.Getenv("HOME"),
		"TMPDIR":               dir,
		"LD_LIBRARY_PATH":      dir + ":" + b.dir,
		"STANDIN_NVML_CARDS":   b.path("cards"),
		"CUDA_VISIBLE_DEVICES": strings.Join(cards, ","),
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
		b.copyFile(l.path(libcuda), b.path(string(w.cuda)))
	}
	return l
}

func (l *launch) path(name string) string { return filepath.Join(l.dir, name) }

// profile puts the job under gpuprof.
func (b *bench) profile(l *launch, flags ...string) *launch {
	l.argv = slices.Concat([]string{b.gpuprof, "run", "-o", runDir}, flags, []string{"--"}, l.argv)
	return l
}

func (b *bench) commandFor(l *launch) *exec.Cmd {
	cmd := b.command(l.argv...)
	cmd.Dir = l.dir
	for name, value := range l.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	slices.Sort(cmd.Env)
	return cmd
}

// runToEnd gives what a job that takes no turns printed.
func (b *bench) runToEnd(l *launch) string { return must(outputOf(b.commandFor(l))) }

// copyFile syncs the copy, or the kernel would write it back in the middle of a measurement.
func (b *bench) copyFile(to, from string) {
	b.output("dd", "bs=32K", "conv=fsync", "if="+from, "of="+to)
}
