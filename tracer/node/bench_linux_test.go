package node

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onDisk avoids /tmp, which is often in memory.
func onDisk(t *testing.T) string {
	t.Setenv("TMPDIR", "/var/tmp")
	return t.TempDir()
}

func TestFilesThatAreThereAreReadPastTheCache(t *testing.T) {
	dir := onDisk(t)
	must(t, os.Mkdir(filepath.Join(dir, "shards"), 0o755))
	for name, size := range map[string]int{"a": 24<<20 + 1, "shards/b": 16 << 20, ".hidden": 1 << 20, "sparse": 0} {
		must(t, os.WriteFile(filepath.Join(dir, name), bytes.Repeat([]byte{1}, size), 0o444)) // Which leaves it in the cache.
	}
	must(t, os.Chmod(filepath.Join(dir, "sparse"), 0o644))
	must(t, os.Truncate(filepath.Join(dir, "sparse"), 1<<30))
	must(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o644))
	m := meter{span: time.Minute}
	source, err := m.measure(dir)
	if err != nil || source != "2 of its files" || m.bytes != 40<<20+1 || m.fetched < m.bytes {
		t.Errorf("read %d bytes of %q, %d of them from storage: %v", m.bytes, source, m.fetched, err)
	}
}

func TestAnEmptyDirectoryIsLeftEmpty(t *testing.T) {
	dir := onDisk(t)
	// With no time to spare, it writes and reads one block.
	rate, detail := timeReads(dir, 0)
	if rate == nil || *rate <= 0 || detail != "4.0 MiB of a temporary file, by one thread with O_DIRECT" {
		t.Errorf("got %v: %s", rate, detail)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestMemoryHasNoUncachedRate(t *testing.T) {
	var system unix.Statfs_t
	if unix.Statfs("/dev/shm", &system) != nil || system.Type != unix.TMPFS_MAGIC {
		tracertest.Skip(t, "/dev/shm is not a tmpfs")
	}
	if rate, detail := timeReads("/dev/shm", time.Second); rate != nil || !strings.Contains(detail, "in memory") {
		t.Errorf("got %v: %s", rate, detail)
	}
}
