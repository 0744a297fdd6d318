//go:build linux && cgo

package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestAReplayOfAJobOnTheCardIsExact(t *testing.T) {
	t.Parallel()
	c := cases.All()["exposed-loading"]
	c.Args = []string{"exposed-loading", "40"}
	// A row gets the card's figures only if it holds a whole sample, as this range does.
	rows := prepareCase(t, c, cases.Root, "--range", "__main__:train").finish(0).recorded().Rows
	hasFigures := func(span trace.Span) bool { return span.GPUBusyPct != nil }
	if len(rows.Steps) != 40 || len(rows.Calls) == 0 || !slices.ContainsFunc(rows.Spans, hasFigures) {
		t.Errorf("%d steps, %d calls, and perhaps no span with figures", len(rows.Steps), len(rows.Calls))
	}
}

func TestNoJournalIsKeptUnasked(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]int{"": 0, "1": 1} {
		run := gpuprof(t, []string{journalVariable + "=" + value}, "run", "-o", "run", "--probes", "off", "--", "true")
		if found, _ := filepath.Glob(filepath.Join(run.finish(0).runDir(), ".journal*")); len(found) != want {
			t.Errorf("with %q, the journals are %v", value, found)
		}
	}
}

func TestOnlyARightAnswerBecomesAFixture(t *testing.T) {
	t.Parallel()
	needRoot(t)
	const name = "crash-before-first-update"
	dir := t.TempDir()
	fixture := filepath.Join(dir, "cpu", name+".user.jsonl.bz2")
	arguments := []string{"--gpuprof", binary, "--output", dir, name + ".user"}
	output(t, exec.Command(python(t), append([]string{"-B", casesDir + "/record.py"}, arguments...)...))
	lines := cases.Unpack(t, fixture)
	cases.Replay(t, lines).Want(t, cases.All()[name].Answer)
	host, _ := os.Hostname()
	environment, job := installed(t, "GPUPROF_TEST_TORCH", ""), script(t, "../"+casesDir+"/cpu.py")
	names := []string{`:"` + host + `"`, `"` + host + "-", `"` + environment + "/", `"` + job, "nobody"}
	for _, private := range names {
		if bytes.Contains(lines, []byte(private)) {
			t.Errorf("the fixture has %s", private)
		}
	}

	const expectingSteps = `
import dataclasses, sys, record
wrong = {name: dataclasses.replace(case, answer={"steps.total": 1}) for name, case in record.load_cases().items()}
record.load_cases = lambda: wrong
sys.exit(record.main())`
	refusing := exec.Command(python(t), append([]string{"-B", "-c", expectingSteps}, arguments...)...)
	refusing.Dir = casesDir
	said, err := refusing.CombinedOutput()
	if err == nil || !bytes.Equal(cases.Unpack(t, fixture), lines) {
		t.Errorf("it ended with %v, and must leave the fixture as it was", err)
	}
	wantPhrases(t, string(said), "steps.total is 0, want 1")
}
