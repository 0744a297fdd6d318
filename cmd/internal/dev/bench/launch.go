package main

import (
	"fmt"
	"io"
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
func (b *bench) prepare(w workload) (*launch, error) {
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
	if err := os.Mkdir(dir, 0o755); err != nil || !w.launches() {
		return l, err
	}
	return l, copyFile(l.path(libcuda), b.path(string(w.cuda)))
}

func (l *launch) path(name string) string { return filepath.Join(l.dir, name) }

// profile puts the job under gpuprof.
func (b *bench) profile(l *launch, flags ...string) {
	l.argv = slices.Concat([]string{b.gpuprof, "run", "-o", runDir}, flags, []string{"--"}, l.argv)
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

func copyFile(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	if _, err := io.Copy(target, source); err != nil {
		return err
	}
	// Or the kernel would write it back in the middle of a measurement.
	return target.Sync()
}
