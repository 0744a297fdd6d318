package export_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/gpuprof/gpuprof/report/export"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// samplesOf gives each sample's frames, the innermost first, with its labels and values.
func samplesOf(t *testing.T, dirs ...string) (samples []string) {
	var data bytes.Buffer
	Must(t, export.Pprof(&data, export.Options{Dirs: dirs}))
	parsed, err := profile.Parse(&data)
	Must(t, err)
	Want(t, "the duration", parsed.DurationNanos, 60*Sec)
	for _, sample := range parsed.Sample {
		var text string
		for _, at := range sample.Location {
			text += fmt.Sprintf("%s:%d ", at.Line[0].Function.Name, at.Line[0].Line)
		}
		samples = append(samples, fmt.Sprint(text, sample.Label, sample.Value))
	}
	return samples
}

func TestLikeStacksAreAddedUpAndOthersKeptApart(t *testing.T) {
	t.Parallel()
	unknown := Stack("startup", "", "<module>:1")
	unknown.Running, unknown.Rank, unknown.StepKind = nil, nil, nil
	dir := Record(t, t.TempDir(), Manifest("node1"), trace.Rows{Stacks: []trace.Stack{
		Stack("data", "running", "main:3 load:7"), Stack("data", "running", "main:3 load:7"),
		Stack("data", "running", "main:3 load:8"), Stack("data", "gc slow worker", "main:3 load:7"), unknown,
	}})
	// A directory that is named twice counts once.
	Want(t, "the samples", strings.Join(samplesOf(t, dir, dir), "\n"), strings.Join([]string{
		"load:7 main:3 map[kind:[train] phase:[data] rank:[0] role:[main] state:[running]] [200 2000000000]",
		"load:8 main:3 map[kind:[train] phase:[data] rank:[0] role:[main] state:[running]] [100 1000000000]",
		"(garbage collector):0 load:7 main:3 " +
			"map[kind:[train] phase:[data] rank:[0] role:[worker] state:[blocked] step:[slow]] [100 1000000000]",
		"<module>:1 map[kind:[none] phase:[startup] role:[main]] [100 1000000000]",
	}, "\n"))
}

func TestARunWithNoStacksIsRefusedAndNothingWritten(t *testing.T) {
	t.Parallel()
	var data bytes.Buffer
	err := export.Pprof(&data, export.Options{Dirs: []string{Record(t, t.TempDir(), Manifest("node1"), trace.Rows{})}})
	WantPhrases(t, fmt.Sprint(err), "no Python stacks")
	Want(t, "bytes", data.Len(), 0)
}

func TestADamagedFileIsNamedAndTheRestWritten(t *testing.T) {
	t.Parallel()
	dir := Record(t, t.TempDir(), Manifest("node1"), trace.Rows{Stacks: []trace.Stack{Stack("data", "", "main")}})
	Must(t, os.WriteFile(filepath.Join(dir, "stacks", "torn.parquet"), []byte("PAR1"), 0o644))
	var warnings string
	Must(t, export.Pprof(io.Discard, export.Options{Dirs: []string{dir}, Warn: func(line string) { warnings += line }}))
	WantPhrases(t, warnings, "torn.parquet")
	Want(t, "samples", len(samplesOf(t, dir)), 1)
}
