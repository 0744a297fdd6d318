//go:build linux && cgo

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

var consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")

// guideEdits make the planted waits too long for a busy machine to hide, and the jobs shorter. They move no line.
// The read that hangs lasts until the test has seen it reported.
var guideEdits = map[string][]string{
	"slow.py":  {"120 * 32", "60 * 32"},
	"model.py": {"120 * BATCH", "30 * BATCH"},
	"ranks.py": {
		`time.sleep(8 if "--hang" in sys.argv and step == 20 else 0.03)`,
		`open("resume").read() if "--hang" in sys.argv and step == 20 else time.sleep(0.03 if "--hang" in sys.argv else 0.3)`,
		"range(60)", "range(30)",
	},
}

// guideDir has what a reader of the guide starts with.
func guideDir(t *testing.T) string {
	dir := t.TempDir()
	succeed(t, os.CopyFS(dir, os.DirFS("../../docs/examples/guide")))
	succeed(t, os.Symlink(traceOf(t, copyingJob, 1), filepath.Join(dir, "trace.json.gz")))
	succeed(t, syscall.Mkfifo(filepath.Join(dir, "resume"), 0o600))
	for name, edits := range guideEdits {
		text, err := os.ReadFile(filepath.Join(dir, name))
		succeed(t, err)
		for edit := range slices.Chunk(edits, 2) {
			if !bytes.Contains(text, []byte(edit[0])) {
				t.Fatalf("%s no longer has %s", name, edit[0])
			}
			text = bytes.Replace(text, []byte(edit[0]), []byte(edit[1]), 1)
		}
		succeed(t, os.WriteFile(filepath.Join(dir, name), text, 0o644))
	}
	return dir
}

// typeIn runs one of the guide's commands, and gives what it printed.
func typeIn(t *testing.T, dir, command string) string {
	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	succeed(t, err)
	defer func() { _ = screen.Close() }()
	said := func() string { text, _ := os.ReadFile(screen.Name()); return string(text) }

	run := shell(dir, "set +e; "+command)
	run.Stdout, run.Stderr = screen, screen
	run.Env = append(os.Environ(), "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", fmt.Sprint("PET_MASTER_PORT=", freePort(t)),
		fmt.Sprintf("PATH=%s:%s:%s", filepath.Dir(binary), filepath.Dir(python(t)), os.Getenv("PATH")))
	if strings.HasSuffix(command, " model.py") {
		run.Path = installed(t, "GPUPROF_TEST_CARD", "with-card")
		run.Args = append([]string{run.Path}, run.Args...)
		run.Env = append(run.Env, "SIMCARD_WAIT=sleep", "SIMCARD_DIR="+t.TempDir(),
			fmt.Sprintf("PATH=%s:%s:%s", filepath.Dir(binary), filepath.Dir(cardPython(t)), os.Getenv("PATH")))
	}
	background(t, run)
	if strings.HasSuffix(command, " --hang") {
		resumeOnceReported(t, dir, said)
	}
	// The guide prints check's status, which for a live job may be any verdict.
	if err := run.Wait(); err != nil || strings.Contains(said(), fmt.Sprint("exit status ", exitUsage)) {
		t.Fatalf("%s: %v\n%s", command, err, said())
	}
	return said()
}

func resumeOnceReported(t *testing.T, dir string, said func() string) {
	var pipe *os.File
	eventually(t, "the read that hangs", func() bool {
		pipe, _ = os.OpenFile(filepath.Join(dir, "resume"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return pipe != nil
	})
	defer func() { _ = pipe.Close() }()
	eventually(t, "word of the hang", func() bool { return strings.Contains(said(), "rank 1 is in `read_shard`") })
}

type guideReport struct {
	Findings []struct {
		ID    string
		Rank  *int
		Where *struct{ Function string }
	}
	Steps struct {
		Phases map[string]*struct {
			SharePct float64 `json:"share_pct"`
		}
	}
	Device *struct{ Steps int }
}

// wantFinding passes over other findings, which a busy machine may earn.
func (r guideReport) wantFinding(t *testing.T, want string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		if f.Rank != nil {
			f.ID += fmt.Sprint(" of rank ", *f.Rank)
		}
		if f.Where != nil {
			f.ID += " in " + f.Where.Function
		}
		got = append(got, f.ID)
	}
	if !slices.Contains(got, want) {
		t.Errorf("the findings are %q, and want %q among them", got, want)
	}
}

func TestTheGuideLeadsFromASlowJobToItsFix(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir, said := guideDir(t), map[string]string{}
	// Only these print the same on every machine.
	repeatable := regexp.MustCompile(`^gpuprof (demo|report --by|slurm check) `)
	for _, block := range consoleBlock.FindAllStringSubmatch(pages(t)["../../docs/guide.md"], -1) {
		for _, part := range strings.Split("\n"+block[1], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(part, "\n")
			said[command] = typeIn(t, dir, command)
			if repeatable.MatchString(command) {
				for passage := range strings.SplitSeq("\n"+shown+"\n", "\n...\n") {
					wantPhrases(t, said[command], strings.Join(strings.Fields(passage), " "))
				}
			}
		}
	}
	if len(said) < 15 {
		t.Errorf("found only %d commands", len(said))
	}

	reportOf := func(run string) (r guideReport) {
		readsJSON(t, &r, "report", "--format", "json", filepath.Join(dir, run))
		return r
	}
	before, after := reportOf("before"), reportOf("after")
	before.wantFinding(t, "input_bound in brighten")
	// Both phases compute, so load stretches them alike.
	if was, is := before.Steps.Phases["data"].SharePct, after.Steps.Phases["data"].SharePct; is >= was {
		t.Errorf("the fix took data's share of a step from %v%% to %v%%", was, is)
	}
	// Load can make the fixed job's whole step as long as it was, so the verdict on that is left to a replay.
	wantPhrases(t, said["gpuprof diff before after"], "brighten, slow.py")
	var changed struct{ Functions []struct{ Where trace.Frame } }
	readsJSON(t, &changed, "diff", "--format", "json", filepath.Join(dir, "before"), filepath.Join(dir, "after"))
	wantPhrases(t, fmt.Sprint(changed.Functions), "`brighten` at slow.py:9}")
	reportOf("gpu").wantFinding(t, "input_bound in tokenize")
	wantPhrases(t, said["gpuprof run -o gpu -- python model.py"], "Times are on the GPU's clock")
	reportOf("two").wantFinding(t, "straggler of rank 1 in read_shard")
	wantPhrases(t, said["gpuprof stacks hung"], "rank 1 is in `read_shard` at ranks.py:12")
	if reportOf("resnet").Device == nil {
		t.Error("the imported run has no GPU time")
	}
}

func TestTheREADMEShowsOnlyWhatTheGuideDoes(t *testing.T) {
	t.Parallel()
	all := pages(t)
	for _, block := range consoleBlock.FindAllStringSubmatch(all["../../README.md"], -1) {
		for line := range strings.Lines(block[1]) {
			if !strings.Contains(all["../../docs/guide.md"], line) {
				t.Errorf("the README shows %q, and the guide does not", line)
			}
		}
	}
}
