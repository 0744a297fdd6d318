package tree

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestAFileIsOpenedInsideAUserNamespace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "library")
	if err := os.WriteFile(path, []byte("code"), 0o644); err != nil {
		t.Fatal(err)
	}
	job := exec.Command("sleep", "60")
	job.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	if err := job.Start(); err != nil {
		tracertest.Skip(t, "no user namespace can be made")
	}
	defer func() { _, _ = job.Process.Kill(), job.Wait() }()
	file, err := openInside(int32(job.Process.Pid), path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	if text, _ := io.ReadAll(file); string(text) != "code" {
		t.Errorf("it read %q", text)
	}
}
