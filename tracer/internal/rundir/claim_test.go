package rundir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/table"
)

// tree lists everything under dir.
func tree(t *testing.T, dir string) (paths []string) {
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return slices.Sorted(slices.Values(paths[1:]))
}

func create(t *testing.T, dir, name, text string) {
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(text), 0o666))
}

func checkRefusal(t *testing.T, base, dir, says string) error {
	t.Helper()
	before := tree(t, base)
	_, err := (Claimant{RunID: "mine"}).Claim(filepath.Join(base, dir))
	if err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), dir) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line that names %s and says %q", err, dir, says)
	}
	if after := tree(t, base); !slices.Equal(before, after) {
		t.Errorf("the refusal changed %q to %q", before, after)
	}
	return err
}

func TestRefusalsChangeNothing(t *testing.T) {
	for _, c := range []struct{ file, dir, says string }{
		{"out/run-id", "out", "another run"},
		{"out/SIMULATED.txt", "out", "a simulated run"},
		{"out/report.txt", "out", "holds report.txt"},
		{"out/manifest-x.json", "out", "holds manifest-x.json"},
		{"out/steps/mine.csv", "out", "holds steps"},
		{"out", "out", "not a directory"},
		{"out", "out/run", "not a directory"},
		{"other", "new/deeper/" + strings.Repeat("x", 300), "too long"},
	} {
		base := t.TempDir()
		create(t, base, c.file, "theirs\n")
		_ = checkRefusal(t, base, c.dir, c.says)
		if text, _ := os.ReadFile(filepath.Join(base, c.file)); string(text) != "theirs\n" {
			t.Errorf("%s now holds %q", c.file, text)
		}
	}
}

func TestClaimOnAFullOrReadOnlyDisk(t *testing.T) {
	base := smallDisk(t)
	create(t, base, "joined/run-id", "mine\n")
	fillDisk(t, base)
	if err := checkRefusal(t, base, "new/run", "no space left on device"); !IsFull(err) {
		t.Errorf("%v is not taken for a full disk", err)
	}
	must(t, syscall.Mount("", base, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	for _, dir := range []string{"new/run", "joined"} {
		if err := checkRefusal(t, base, dir, "read-only"); IsFull(err) {
			t.Errorf("%v is taken for a full disk", err)
		}
	}
}

func TestRacingClaimsAdmitOneRun(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "run")
	admitted := map[string]*atomic.Int32{"x": {}, "y": {}}
	var racers sync.WaitGroup
	for range 8 {
		for runID, n := range admitted {
			racers.Go(func() {
				if _, err := (Claimant{RunID: runID}).Claim(dir); err == nil {
					n.Add(1)
				}
			})
		}
	}
	racers.Wait()
	if x, y := admitted["x"].Load(), admitted["y"].Load(); min(x, y) != 0 || max(x, y) != 8 {
		t.Errorf("admitted %d recorders of one run and %d of the other", x, y)
	}
}

func TestRemoveAndReleaseUndoARun(t *testing.T) {
	usePolicy(t, table.Policy{GroupRows: 4, SealBytes: 1})
	base := t.TempDir()
	create(t, base, "used/notes.txt", "")
	before := tree(t, base)
	for _, dir := range []string{filepath.Join(base, "used"), filepath.Join(base, "new", "run")} {
		claimed, err := (Claimant{RunID: "mine"}).Claim(dir)
		must(t, err)
		w := quietWriter(t, dir, "r")
		w.Add(newTraining(1, time.Second).next(3))
		w.Close(time.Minute)
		w.Remove()
		claimed.Release()
		if after := tree(t, base); !slices.Equal(before, after) {
			t.Errorf("%q became %q", before, after)
		}
	}
}

func TestAJoinersReleaseKeepsTheClaim(t *testing.T) {
	dir := t.TempDir()
	create(t, dir, "run-id", "mine\n")
	claimed, err := (Claimant{RunID: "mine"}).Claim(dir)
	must(t, err)
	claimed.Release()
	if got := tree(t, dir); !slices.Equal(got, []string{"run-id"}) {
		t.Errorf("the directory holds %q", got)
	}
}

func TestSimulatedAndRealRunsNeverShareADirectory(t *testing.T) {
	base := t.TempDir()
	must(t, ClaimSimulated(filepath.Join(base, "demo"), "mine"))
	_ = checkRefusal(t, base, "demo", "a simulated run")

	create(t, base, "real/run-id", "theirs\n")
	before := tree(t, base)
	if err := ClaimSimulated(filepath.Join(base, "real"), "mine"); err == nil || !slices.Equal(before, tree(t, base)) {
		t.Errorf("got %v and %q, want a refusal that changes nothing", err, tree(t, base))
	}
}
