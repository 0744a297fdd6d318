package rundir

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestGitIgnoresEveryFileOfARun(t *testing.T) {
	dir := t.TempDir()
	_ = AddOutcome(dir, Outcome{Attempt: "7-0"}, nil) // It leaves its claim, and then finds no run.
	claims, _ := os.ReadDir(dir)
	names := []string{
		claims[0].Name(), layout.RunID, layout.Report, layout.Simulated, layout.CaptureRequest, layout.StacksRequest,
		layout.EarlierReport(2), layout.Manifest("a"), layout.Snapshot("a"), layout.Feed("a"), layout.Reporter(3),
		layout.CapturePlan(1), "steps/" + layout.Segment("a", 0),
	}
	for _, name := range names {
		matches := func(pattern string) bool { is, _ := filepath.Match(pattern, name); return is }
		if !slices.ContainsFunc(ownFiles(), matches) {
			t.Errorf("git would list %s", name)
		}
	}
}

func TestRootIsNotLedIntoAnotherUsersRepository(t *testing.T) {
	if os.Geteuid() != 0 {
		tracertest.Skip(t, "this test needs root")
	}
	root := tracertest.Machine(t, map[string]string{
		"own/.git/HEAD": "", "theirs/.git": "gitdir: ../own/.git", "theirs/.gitignore": "",
	})
	isWritten := func() bool { _, err := os.Stat(root + "/own/.git/info/exclude"); return err == nil }
	for _, owner := range []int{65534, 0} {
		if err := os.Chown(root+"/theirs/.git", owner, 0); err != nil {
			t.Fatal(err)
		}
		if hideFromGit(root + "/theirs"); isWritten() != (owner == 0) {
			t.Errorf("with a link of user %d's, written is %v", owner, isWritten())
		}
	}
}
