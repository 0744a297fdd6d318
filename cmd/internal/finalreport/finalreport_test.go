package finalreport

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// run stands for a directory that some recorders share.
type run struct {
	sync.Mutex
	manifests []trace.Manifest
	claimed   map[int]bool
	saved     string
	// slow makes every report of the whole late.
	slow bool
}

func newRun(recorders int) *run {
	r := &run{claimed: map[int]bool{}}
	for n := range recorders {
		name := fmt.Sprint("node", n)
		r.manifests = append(r.manifests, trace.Manifest{Recorder: name, Host: name, StartedAt: time.Now(), UpdatedAt: time.Now()})
	}
	return r
}

func (r *run) ClaimReport(closed int) bool {
	r.Lock()
	defer r.Unlock()
	first := !r.claimed[closed]
	r.claimed[closed] = true
	return first
}

func (r *run) WriteReport(text []byte) {
	r.Lock()
	defer r.Unlock()
	r.saved = string(text)
}

func (r *run) Manifests() []trace.Manifest {
	r.Lock()
	defer r.Unlock()
	return slices.Clone(r.manifests)
}

func (r *run) Census(string) Census { return Census{Recorders: len(r.Manifests())} }

func (r *run) Count(self trace.Manifest) Count { return countOf(r.Manifests(), self) }

func (r *run) Report(time.Duration) []byte {
	if r.slow {
		return nil
	}
	closed := r.Count(trace.Manifest{}).Closed
	// Later reports are quicker, so that they overtake earlier ones.
	time.Sleep(time.Second / time.Duration(closed))
	return fmt.Append(nil, closed, " closed")
}

// end closes a recorder, and gives what it prints.
func (r *run) end(n, tasks int) string {
	r.Lock()
	r.manifests[n].Closed, r.manifests[n].UpdatedAt = true, time.Now()
	self := r.manifests[n]
	r.Unlock()
	own := report.New()
	own.AddManifest(self)
	return string(Ending{Recorder: r, Files: r, Dir: "run", Own: own, Self: self, Tasks: tasks}.Conclude())
}

func TestTasksPrintOneWholeReportHoweverTheirEndsFall(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		delays := rapid.SliceOfN(rapid.IntRange(0, 3000), 2, 6).Draw(rt, "milliseconds")
		var r *run
		printed := make([]string, len(delays))
		synctest.Test(t, func(*testing.T) {
			r = newRun(len(delays))
			var ending sync.WaitGroup
			for n, delay := range delays {
				ending.Go(func() {
					time.Sleep(time.Duration(delay) * time.Millisecond)
					printed[n] = r.end(n, len(delays))
				})
			}
			ending.Wait()
		})
		whole := fmt.Sprint(len(delays), " closed")
		if all := strings.Join(printed, ""); all != whole+"\nSaved in run\n" || r.saved != whole {
			rt.Fatalf("they printed %q and saved %q", printed, r.saved)
		}
	})
}

func TestCommandsThatOnlyShareARunIDEachPrint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRun(2)
		if first, second := r.end(0, 0), r.end(1, 0); !strings.HasPrefix(first, "1 closed") || !strings.HasPrefix(second, "2 closed") {
			t.Errorf("they printed %q and %q", first, second)
		}
	})
}

func TestNobodyWaitsForARecorderThatDied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRun(2)
		r.slow = true
		time.Sleep(2 * deadAfter)
		printed := r.end(0, 2)
		if !strings.Contains(printed, "1 of 2 recorders") || !strings.Contains(printed, "the other recorders' figures") {
			t.Errorf("it printed %q", printed)
		}
	})
}

func TestOnlyARunWithOtherRecordersStartsAReporter(t *testing.T) {
	started := 0
	files := &Reporter{Dir: t.TempDir()}
	files.Start = func() (*wire.Conn, error) {
		started++
		return nil, errors.New("no room for a process")
	}
	for n, name := range []string{"manifest-a.json", "manifest-b.json"} {
		if err := os.WriteFile(filepath.Join(files.Dir, name), nil, 0o644); err != nil {
			t.Fatal(err)
		}
		if count := files.Count(trace.Manifest{Closed: true}); count.Recorders != n+1 || started != n {
			t.Errorf("with %d manifests it counted %+v and started %d", n+1, count, started)
		}
	}
}
