package report_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// fuzzFile reports on a run in which the file that matches pattern is damaged.
func fuzzFile(f *testing.F, pattern string) {
	dir := f.TempDir()
	Must(f, os.CopyFS(dir, os.DirFS("testdata/v1/simulated")))
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	whole, err := os.ReadFile(paths[0])
	Must(f, err)
	tracertest.Fuzz(f, 60, func(t *testing.T, data string) {
		Must(t, os.WriteFile(paths[0], []byte(data), 0o644))
		summary, err := report.Load(dir)
		if err != nil && !strings.Contains(err.Error(), dir) {
			t.Errorf("%q names no file", err)
		} else if err == nil {
			Must(t, errors.Join(summary.WriteText(io.Discard), summary.WriteJSON(io.Discard), summary.WriteHTML(io.Discard)))
		}
	}, string(whole))
}

func FuzzManifest(f *testing.F) { fuzzFile(f, "manifest-*") }

func FuzzSteps(f *testing.F) { fuzzFile(f, "steps/*") }

func FuzzCalls(f *testing.F) { fuzzFile(f, "calls/*") }
