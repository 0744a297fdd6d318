//go:build linux && cgo

package cases

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/diff"
	"github.com/gpuprof/gpuprof/report/export"
)

func replayAsRoot(t *testing.T, name string) *Run {
	return Replay(t, Unpack(t, fixturePath("cpu", name, Root)))
}

func diffOf(t *testing.T, before, after string) string {
	var text bytes.Buffer
	options := diff.Options{Base: replayAsRoot(t, before).Dir, Run: replayAsRoot(t, after).Dir, Format: "text"}
	must(t, diff.Write(&text, options))
	return text.String()
}

func TestADiffNamesTheFunctionsThatChanged(t *testing.T) {
	t.Parallel()
	wantPhrases(t, diffOf(t, "waits-for-a-lock", "slow-logger"), "wait_for_lock, cpu.py", "send_metrics, cpu.py")
}

func TestADiffExplainsAFixByItsLine(t *testing.T) {
	t.Parallel()
	wantPhrases(t, diffOf(t, "slow-logger", "healthy"), "Time in `send_metrics` at cpu.py:457 ")
	// The training thread only waits for this one, which runs in the workers.
	wantPhrases(t, diffOf(t, "slow-transform", "healthy"), "and data by -", "Time in `blur` at cpu.py:415 ")
}

func TestAProfileHasEachFunctionUnderItsPhase(t *testing.T) {
	t.Parallel()
	var data bytes.Buffer
	must(t, export.Pprof(&data, export.Options{Dirs: []string{replayAsRoot(t, "slow-logger").Dir}}))
	parsed, err := profile.Parse(&data)
	must(t, err)
	wall, err := parsed.SampleIndexByName("")
	if err != nil || parsed.SampleType[wall].Type != "wall" {
		t.Fatalf("its types are %v, and the default is %q", parsed.SampleType, parsed.DefaultSampleType)
	}
	var total int64
	forward := map[string]int64{}
	for _, sample := range parsed.Sample {
		if !slices.Contains(sample.Label["phase"], "forward") {
			continue
		}
		total += sample.Value[wall]
		for _, location := range sample.Location {
			function := location.Line[0].Function
			forward[fmt.Sprint(function.Name, " ", path.Base(function.Filename))] += sample.Value[wall]
		}
	}
	if forward["send_metrics cpu.py"] < total/2 || forward["<module> cpu.py"] < total*9/10 ||
		forward["backward cpu.py"] >= total/50 {
		t.Errorf("of %d ns in forward, the functions have %v", total, forward)
	}
}

func TestAFlameGraphHasEachFunctionUnderItsPhase(t *testing.T) {
	t.Parallel()
	summary, err := report.Load(replayAsRoot(t, "slow-logger").Dir)
	must(t, err)
	var page bytes.Buffer
	must(t, summary.WriteHTML(&page))
	_, forward, _ := strings.Cut(page.String(), `<details id="flame-forward" open>`)
	forward, _, _ = strings.Cut(forward, "</details>")
	wantPhrases(t, forward, ">send_metrics, cpu.py:", "&lt;module&gt;")
	wantPhrases(t, page.String(), `id="flame-backward"`, `id="flame-startup"`)
}
