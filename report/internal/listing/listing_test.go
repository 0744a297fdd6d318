package listing_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/listing"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func namesOf(entries []*listing.Entry) string {
	var names []string
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return strings.Join(names, " ")
}

func TestAStateSaysWhatWentWrong(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		state   follow.State
		code    int
		damaged []string
		want    listing.State
	}{
		{follow.Finished, 0, nil, listing.State{Word: "finished"}},
		{follow.Finished, 3, nil, listing.State{Word: "failed", Why: "exited 3", IsBad: true}},
		{follow.Finished, 0, []string{"a", "b"}, listing.State{Word: "damaged", Why: "2 damaged files", IsBad: true}},
		{follow.Finished, 3, []string{"a"}, listing.State{Word: "failed", Why: "exited 3; 1 damaged file", IsBad: true}},
		{follow.Live, 3, nil, listing.State{Word: "live"}},
		{follow.Stale, 0, []string{"a"}, listing.State{Word: "stale", Why: "1 damaged file", IsBad: true}},
	} {
		r := &model.Report{Damaged: c.damaged}
		r.Job.Exit = &trace.Exit{Code: &c.code}
		Want(t, "the state", listing.StateOf(r, c.state), c.want)
	}
}

func TestASearchNeedsEveryWord(t *testing.T) {
	t.Parallel()
	all := []*listing.Entry{
		listing.OfRun("Starved", new(FiguresOf(t, Planted{Step: Starved, NoCard: true}.Summary())), follow.Finished),
		listing.OfRun("empty", new(FiguresOf(t, Summarise())), follow.Live),
		listing.Unreadable("junk", errors.New("bad JSON")),
	}
	Want(t, "the steps of a run that has none", all[1].Steps, nil)
	for query, want := range map[string]string{
		" ": "Starved empty junk", "TRAIN.py": "Starved empty", "train live": "empty", "starv input_b": "Starved",
		"node1": "Starved empty", "json": "junk", "train junk": "", ".*": "",
	} {
		Want(t, query, namesOf(listing.Search(all, query)), want)
	}
}

func TestWhatIsNotKnownSortsLastEitherWay(t *testing.T) {
	t.Parallel()
	entries := []*listing.Entry{
		{Name: "unknown"},
		{Name: "few", Steps: new(int64(9)), User: "bo", Started: At(Sec)},
		{Name: "many", Steps: new(int64(10)), User: "ada", Started: At(0)},
		{Name: "newer", Steps: new(int64(9)), User: "bo", Started: At(2 * Sec)},
	}
	for order, want := range map[string]string{
		"steps": "many newer few unknown", "-steps": "newer few many unknown",
		"user": "many newer few unknown", "-user": "newer few many unknown",
		"started": "newer few many unknown", "-started": "many few newer unknown", "wasted": "newer few many unknown",
	} {
		key, isReversed := strings.CutPrefix(order, "-")
		at := slices.IndexFunc(listing.Columns, func(c listing.Column) bool { return c.Key == key })
		listing.Columns[at].Sort(entries, isReversed)
		Want(t, order, namesOf(entries), want)
	}
}

func TestARunIsReadAgainWhenItsManifestChanges(t *testing.T) {
	tracertest.OnFakeClock(t, func(t *testing.T) {
		var all listing.Runs
		dir, m := t.TempDir(), Manifest("node1")
		for _, steps := range []int{3, 5} {
			m.UpdatedAt = m.UpdatedAt.Add(time.Second)
			found, _ := summary.Find(0, Record(t, dir, m, trace.Rows{Steps: NewLoop("node1", 0).Train(Times(steps, Ms)...).Rows}))
			entry := all.Entries([]listing.Named{{Name: "run", Found: found[0]}})[0]
			Want(t, "the state", entry.Word, "finished")
			Want(t, "steps", *entry.Steps, int64(steps))
		}
	})
}
