package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzConfig(f *testing.F) {
	example, err := os.ReadFile("slurm.toml")
	if err != nil {
		f.Fatal(err)
	}
	path := filepath.Join(f.TempDir(), "slurm.toml")
	tracertest.Fuzz(f, 2000, func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if c, err := ReadConfig(path, true); err == nil && (c.MaxSize.Bytes <= 0 || c.MemoryLimit.Bytes < leastMemory || !strings.Contains(c.Output, "{job}")) {
			t.Errorf("got %+v", c)
		}
	}, string(example))
}
