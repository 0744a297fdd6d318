package follow

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type failer interface{ Fatal(...any) }

func must(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// node is a recorder whose file is written by hand. Tests run it on synctest's clock, so that none goes stale by chance.
type node struct {
	dir      string
	manifest trace.Manifest
	summary  summary.Summary
	writer   summary.FeedWriter
	steps    int64
	// unwritten is the rest of an append that a reader has caught half done.
	unwritten []byte
}

func newNode(t failer, dir, host string) *node {
	n := &node{dir: dir, manifest: trace.Manifest{FormatVersion: 1, RunID: "run", Host: host, Recorder: host, StartedAt: time.Now(), UpdatedAt: time.Now()}}
	n.save(t)
	n.publish(t, false, 0)
	return n
}

func (n *node) save(t failer) {
	data, _ := json.Marshal(n.manifest)
	must(t, os.WriteFile(filepath.Join(n.dir, "manifest-"+n.manifest.Host+".json"), data, 0o644))
}

func (n *node) path() string { return filepath.Join(n.dir, ".live-"+n.manifest.Host) }

func (n *node) train(steps int) {
	var rows trace.Rows
	for range steps {
		rows.Steps = append(rows.Steps, trace.Step{
			Process: trace.Process{Origin: trace.Origin{Host: n.manifest.Host}}, Kind: trace.Train, Step: n.steps, Start: n.manifest.StartedAt, DurationNS: 1e6 + n.steps,
		})
		n.steps++
	}
	n.summary.Add(rows)
	n.writer.Add(rows)
}

func (n *node) publish(t failer, afresh bool, heldBack int) {
	defer func() { must(t, os.Chtimes(n.path(), time.Time{}, time.Now())) }()
	data, whole := n.writer.Next(n.manifest, afresh, n.summary.AppendSnapshot)
	if whole {
		n.unwritten = nil
		must(t, os.WriteFile(n.path(), data, 0o644))
		return
	}
	data = append(n.unwritten, data...)
	data, n.unwritten = data[:max(len(data)-heldBack, 0)], data[max(len(data)-heldBack, 0):]
	file, err := os.OpenFile(n.path(), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = file.Write(data)
	must(t, err)
	must(t, file.Close())
}

func (f *Follower) pollNow() *View {
	f.nextPoll, f.nextList, f.nextRebuild = time.Time{}, time.Time{}, time.Time{}
	return f.Poll()
}

func TestNoStepIsMissedOrCountedTwice(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			dir, err := os.MkdirTemp(root, "")
			must(t, err)
			nodes := []*node{newNode(t, dir, "a")}
			nodes[0].train(rapid.IntRange(0, 100).Draw(t, "steps before anybody looks"))
			nodes[0].publish(t, rapid.Bool().Draw(t, "in a snapshot"), 0)
			f, err := Open(dir)
			must(t, err)
			for range rapid.IntRange(1, 25).Draw(t, "turns") {
				n := rapid.SampledFrom(nodes).Draw(t, "node")
				switch rapid.IntRange(0, 5).Draw(t, "turn") {
				case 0:
					f.pollNow()
				case 1:
					nodes = append(nodes, newNode(t, dir, string(rune('a'+len(nodes)))))
				default:
					// The most is enough to push older entries out of a new file.
					n.train(rapid.SampledFrom([]int{0, 1, 7, 70, 2500}).Draw(t, "steps"))
					n.publish(t, rapid.Bool().Draw(t, "afresh"), rapid.SampledFrom([]int{0, 0, 1, 200}).Draw(t, "held back"))
				}
			}
			var steps int64
			for _, n := range nodes {
				n.publish(t, false, 0)
				steps += n.steps
			}
			if v := f.pollNow(); v.Steps.Total != steps || v.State != Live || len(v.Ranks) > len(nodes) {
				t.Fatalf("%s with %d steps in %d processes, want %d", v.State, v.Steps.Total, len(v.Ranks), steps)
			}
		})
	})
}

func TestAReaderThatKeepsUpReadsNothingTwice(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, t.TempDir(), "a")
		f, err := Open(n.dir)
		must(t, err)
		for turn := range 6 {
			n.train(10)
			n.publish(t, turn%2 == 1, 0)
			if v := f.pollNow(); v.Steps.Count != n.steps || f.pollNow() != v {
				t.Fatalf("%d steps of %d, or a new view of nothing new", v.Steps.Count, n.steps)
			}
			// Whatever went back to this file's start would now find nothing there.
			data, _ := os.ReadFile(n.path())
			clear(data[16:])
			must(t, os.WriteFile(n.path(), data, 0o644))
		}
	})
}

func TestAWindowHasOnlyWhatCameAfterIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, t.TempDir(), "a")
		n.train(30)
		n.publish(t, false, 0)
		f, err := Open(n.dir)
		must(t, err)
		f.ResetWindow(true)
		n.train(12)
		n.publish(t, false, 0)
		newNode(t, n.dir, "b")
		if v := f.pollNow(); v.Steps.Count != 42 || v.Shown().Steps.Count != 12 {
			t.Errorf("%d steps, and %d in the window", v.Steps.Count, v.Shown().Steps.Count)
		}
	})
}

func TestStates(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		quiet, other := newNode(t, dir, "quiet"), newNode(t, dir, "other")
		must(t, os.Chtimes(quiet.path(), time.Time{}, time.Now().Add(-10*time.Minute)))
		f, err := Open(dir)
		must(t, err)
		want := func(state State, says string) {
			t.Helper()
			if v := f.pollNow(); v.State != state || !strings.Contains(v.Warning, says) {
				t.Errorf("got %s and %q, want %s and %q", v.State, v.Warning, state, says)
			}
		}
		want(Stale, "from quiet for 10m00s")
		quiet.publish(t, false, 0)
		want(Live, "")

		foreign := newNode(t, dir, "foreign")
		foreign.manifest.StartedAt = time.Now().Add(-time.Hour)
		foreign.save(t)
		must(t, os.WriteFile(foreign.path(), []byte(strings.Repeat("from another build", 9)), 0o644))
		want(Live, "lag by 10 s")

		for _, n := range []*node{quiet, other, foreign} {
			n.manifest.Closed = true
			n.save(t)
		}
		want(Finished, "")
		must(t, os.RemoveAll(dir))
		want(Stale, "no longer be read")
	})
}

func TestAPartThatComesLaterInAnotherDirectoryJoinsTheRun(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		listing := &Listing{Roots: []string{t.TempDir()}}
		start := func(host string, steps int) {
			dir := filepath.Join(listing.Roots[0], host)
			must(t, os.Mkdir(dir, 0o755))
			n := newNode(t, dir, host)
			n.train(steps)
			n.publish(t, false, 0)
			listing.next = time.Time{}
		}
		start("a", 10)
		f, err := listing.Newest()
		must(t, err)
		start("b", 20)
		if v := f.pollNow(); v.Steps.Total != 30 || v.State != Live {
			t.Errorf("it is %s, with %d steps", v.State, v.Steps.Total)
		}
	})
}

func TestAStepShowsOnePollAfterItIsPublished(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, t.TempDir(), "a")
		f, err := Open(n.dir)
		must(t, err)
		for range 10 {
			n.train(3)
			n.publish(t, false, 0)
			time.Sleep(Every)
			if shown := f.Poll().Steps.Count; shown != n.steps {
				t.Fatalf("%d steps of %d show", shown, n.steps)
			}
		}
	})
}
