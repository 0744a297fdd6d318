//go:build linux && cgo

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// binary is the product, built as a user builds it, less DWARF, and with the race detector if the tests have it.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "gpuprof-test-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "gpuprof")
	// A race in a recorder changes no exit status that a test sees, so each process logs its own, whoever its user.
	races := filepath.Join(dir, "races")
	if err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(races, 0o777), os.Chmod(races, 0o777)); err != nil {
		panic(err)
	}
	build := []string{"build", "-ldflags=-w", "-o", binary}
	if underRaceDetector() {
		_ = os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(races, "log"))
		build = append(build, "-race")
		// Instrumented, these parsers are so slow that a job takes steps before its probes are on.
		for _, parser := range []string{"../../tracer/internal/symbols", "debug/elf", "encoding/binary", "bytes", "strings", "github.com/cilium/ebpf/btf"} {
			build = append(build, "-gcflags="+parser+"=-race=false -d=checkptr=0")
		}
	}
	if output, err := exec.Command("go", append(build, ".")...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, output))
	}
	_ = os.Unsetenv("GOGC") // The product is to use memory as it does for a user.
	code := m.Run()
	logs, _ := filepath.Glob(filepath.Join(races, "*"))
	for _, log := range logs {
		text, _ := os.ReadFile(log)
		fmt.Printf("%s", text)
		code = 1
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func underRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// needFullSpeed is for a test in which a scheduler starts the job whether or not the recorder is ready.
func needFullSpeed(t *testing.T) {
	t.Helper()
	if underRaceDetector() {
		t.Skip("gpuprof is too slow for this test under the race detector")
	}
}
