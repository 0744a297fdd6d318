//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type place struct {
	Function, File string
	Line           int
}

type hotspot struct {
	place
	Phase, Role string
	Activity    string
	SharePct    float64 `json:"share_pct"`
	RunningPct  float64 `json:"running_pct"`
}

// wantWhere checks the function that a finding names and, unless source is empty, the text of its line.
func (r jsonReport) wantWhere(t *testing.T, id, function, source string) {
	t.Helper()
	at := slices.IndexFunc(r.Findings, func(f finding) bool { return f.ID == id })
	if at < 0 || r.Findings[at].Where == nil {
		t.Errorf("no %s names any code: %+v", id, r.Findings)
		return
	}
	where := *r.Findings[at].Where
	text, _ := os.ReadFile(script(t, filepath.Base(where.File)))
	lines := strings.Split(string(text), "\n")
	if where.Function != function || where.Line < 1 || where.Line > len(lines) || !strings.Contains(lines[where.Line-1], source) {
		t.Errorf("%s is at %+v, want %q in %s", id, where, source, function)
	}
}

func culprit(t *testing.T, loop string, steps int, flags ...string) *invocation {
	needRoot(t)
	return gpuprof(t, nil, slices.Concat([]string{"run", "-o", "run"}, flags,
		[]string{"--", python(t), script(t, "culprits.py"), loop, fmt.Sprint(steps)})...)
}

func TestThePlantedFunctionIsNamedWithNoFlags(t *testing.T) {
	for _, c := range []struct{ loop, finding, function, source, phrase string }{
		{"transform", "input_bound data", "sharpen", "while", "The loader's workers spend"},
		{"logger", "slow_code forward", "post_metrics", "pause(0.03)", "outside the model, and waits"},
		{"garbage", "gc_pauses other", "tidy", "gc.collect()", "collecting garbage in `tidy`"},
	} {
		t.Run(c.loop, func(t *testing.T) {
			asRoot, asNobody := culprit(t, c.loop, 60), culprit(t, c.loop, 60).unprivileged()
			sideBySide(asRoot, asNobody)
			for _, run := range []*invocation{asRoot, asNobody} {
				report := run.report()
				report.wantFindings(t, c.finding)
				report.wantWhere(t, strings.Fields(c.finding)[0], c.function, c.source)
				run.wantSaid("`"+c.function+"` at culprits.py:", c.phrase, "From samples: imports")
			}
		})
	}
}

func TestOtherFormsOfSlowCode(t *testing.T) {
	download, collate := culprit(t, "spawned_download", 50, "--range", "__main__:download"), culprit(t, "collate", 40, "--probes", "ebpf")
	sideBySide(download, collate)
	download.report().wantWhere(t, "input_bound", "download", "wait(0.07)")
	download.wantSaid("which waits in", "make `download` faster")
	const downloads = " FROM spans WHERE name = '__main__:download' AND kind = 'range'"
	download.wantRows(`SELECT count(*), min(duration_ns) >= 70e6,
		count(*) FILTER (pid IN (SELECT pid FROM steps))`+downloads, "50,true,0")
	download.wantTimed("download", "SELECT duration_ns"+downloads, 5*ms)
	collate.report().wantWhere(t, "input_bound", "sharpen", "while")
	collate.wantSaid("The training thread spends", "which computes")

	occasional, recompiles := culprit(t, "occasional", 60), culprit(t, "recompiles", 50)
	sideBySide(occasional, recompiles)
	occasional.report().wantWhere(t, "slow_code", "write_summary", "json.dumps")
	occasional.wantSaid("computes in `dumps`", "a few slow steps", ", in `write_summary` at")
	occasional.wantRows(`SELECT list(DISTINCT step ORDER BY step) FROM stacks
		WHERE slow AND list_contains(functions, 'dumps')`, `"[10, 20, 30, 40, 50]"`)
	recompiles.report().wantFindings(t, "recompiles forward")
	recompiles.report().wantWhere(t, "recompiles", "prepare", "normalise(")
	recompiles.wantSaid("in steps 10, 20, 30, 40,", "after warm-up")
}

func TestHealthyCodeIsNoFinding(t *testing.T) {
	asRoot, asNobody := culprit(t, "healthy", 100), culprit(t, "healthy", 100).unprivileged()
	sideBySide(asRoot, asNobody)
	for _, run := range []*invocation{asRoot, asNobody} {
		report := run.report()
		report.wantFindings(t)
		if !slices.ContainsFunc(report.Hotspots, func(h hotspot) bool { return h.Function == "network" && h.Phase == "forward" && h.SharePct > 20 }) {
			t.Errorf("the model is not among %+v", report.Hotspots)
		}
	}
}

func TestTheFunctionThatGrewIsInDiffPprofAndTheFlameGraph(t *testing.T) {
	before, after := culprit(t, "one_stall", 60), culprit(t, "logger", 60)
	sideBySide(before, after)
	before.report().wantFindings(t, "stall other")
	before.wantSaid("in `wait_for_lock` at")

	grown := string(output(t, exec.Command(binary, "diff", before.runDir(), after.runDir())))
	wantPhrases(t, grown, "wait_for_lock, culprits.py", "post_metrics, culprits.py")

	profile := filepath.Join(after.Dir, "stacks.pb.gz")
	output(t, exec.Command(binary, "export", "--format", "pprof", "-o", profile, after.runDir()))
	top := string(output(t, exec.Command("go", "tool", "pprof", "-top", "-cum", "-lines", "-nodefraction=0.02", "-tagfocus=phase=forward", profile)))
	wantPhrases(t, top, "Type: wall", "post_metrics", "<module>", "culprits.py:")
	if strings.Contains(top, " backward ") {
		t.Errorf("forward has another phase's samples:\n%s", top)
	}

	page := string(output(t, exec.Command(binary, "report", "--format", "html", after.runDir())))
	_, forward, _ := strings.Cut(page, `<details id="flame-forward" open>`)
	forward, _, _ = strings.Cut(forward, "</details>")
	wantPhrases(t, forward, ">post_metrics, culprits.py:", "&lt;module&gt;")
	wantPhrases(t, page, `id="flame-backward"`, `id="flame-startup"`)
}

func TestAPhaseThatOnlyWorkersCallSaysSo(t *testing.T) {
	t.Parallel()
	run := culprit(t, "transform", 6, "--phase", "data=__main__:crop", "--range", "__main__:sharpen", "--range", "__main__:absent").finish(0)
	run.wantSaid("--phase data=__main__:crop: only a loader's workers call that function", "--range __main__:crop",
		"--range __main__:absent: no call to that function was seen")
	run.wantRows("SELECT (SELECT count(*) FROM steps), count(*) FROM spans WHERE name = '__main__:sharpen'", "6,6")
}
