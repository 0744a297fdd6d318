package finalreport

import (
	"bytes"
	"cmp"
	"context"
	"io/fs"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// Files reads a run directory. What fails is empty.
type Files interface {
	Census(self string) Census
	Count(self trace.Manifest) Count
	// Report gives the text for all recorders, or nil after wait. A wait of 0 has no limit.
	Report(wait time.Duration) []byte
	Manifests() []trace.Manifest
}

// Count is of a run's recorders.
type Count struct {
	Recorders, Closed int
	// These cover only those that were started together with the one that asks.
	Started, Live int
	Earliest      time.Time
}

func countOf(manifests []trace.Manifest, self trace.Manifest) Count {
	c := Count{Recorders: len(manifests), Earliest: time.Now()}
	c.Closed = lo.CountBy(manifests, func(m trace.Manifest) bool { return m.Closed })
	attempt, _ := lo.Find(trace.Attempts(manifests), func(attempt []trace.Manifest) bool {
		return slices.ContainsFunc(attempt, func(m trace.Manifest) bool { return m.Recorder == self.Recorder })
	})
	for _, m := range attempt {
		// Steps of one job may run side by side, and each prints a report.
		if !ptr.Equal(lo.FromPtr(m.Job).Step, lo.FromPtr(self.Job).Step) {
			continue
		}
		c.Started++
		c.Earliest = lo.Earliest(c.Earliest, m.StartedAt)
		if !m.Closed && time.Since(m.UpdatedAt) < deadAfter+m.Lag() {
			c.Live++
		}
	}
	return c
}

// Gathered is the report of all of a run's recorders.
type Gathered struct{ Text, JSON []byte }

// query is to the reporter, which parses the files so that a recorder with capabilities need not.
type query struct {
	Dir      string
	Self     trace.Manifest
	WithJSON bool
}

var (
	readManifests = wire.NewTask("manifests", manifestsIn)
	count         = wire.NewTask("count", func(q query) Count { return countOf(manifestsIn(q.Dir), q.Self) })
	gather        = wire.NewTask("report", func(q query) Gathered {
		var figures bytes.Buffer
		whole, err := report.Gather(q.Dir)
		if err != nil || q.WithJSON && whole.WriteJSON(&figures) != nil {
			return Gathered{}
		}
		return Gathered{textOf(whole), figures.Bytes()}
	})

	// lastRuns has a *trace.Run by its directory, which spares the reporter the manifests that have not changed.
	lastRuns sync.Map
)

func manifestsIn(dir string) []trace.Manifest {
	open := func() (*trace.Run, error) { return trace.Open(dir) }
	if last, isKnown := lastRuns.Load(dir); isKnown {
		open = last.(*trace.Run).Reopen
	}
	run, err := open()
	if err != nil {
		return nil
	}
	lastRuns.Store(dir, run)
	return run.Manifests
}

// Reporter is Files through a helper, which it starts only when the run has other recorders.
type Reporter struct {
	wire.Client
	Dir string
	// KeepsJSON has Last give that form too.
	KeepsJSON bool
	// Last is what Report last gave.
	Last Gathered
}

func (r *Reporter) Count(self trace.Manifest) Count {
	names, _ := fs.Glob(os.DirFS(r.Dir), "manifest-*.json")
	if len(names) < 2 {
		return countOf([]trace.Manifest{self}, self)
	}
	if c, _ := count.Call(context.Background(), &r.Client, query{Dir: r.Dir, Self: self}); c.Recorders > 0 {
		return c
	}
	// With no reporter, the first to claim the report gives what it has, and says so.
	return Count{Recorders: len(names), Closed: len(names)}
}

func (r *Reporter) Report(wait time.Duration) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(wait, math.MaxInt64))
	defer cancel()
	gathered, _ := gather.Call(ctx, &r.Client, query{Dir: r.Dir, WithJSON: r.KeepsJSON})
	if gathered.Text != nil {
		r.Last = gathered
	}
	return gathered.Text
}

func (r *Reporter) Manifests() []trace.Manifest {
	manifests, _ := readManifests.Call(context.Background(), &r.Client, r.Dir)
	return manifests
}
