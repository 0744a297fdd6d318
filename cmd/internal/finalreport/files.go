package finalreport

import (
	"bytes"
	"io"
	"io/fs"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	for _, attempt := range trace.Attempts(manifests) {
		isOwn := slices.ContainsFunc(attempt, func(m trace.Manifest) bool { return m.Recorder == self.Recorder })
		for _, m := range attempt {
			if m.Closed {
				c.Closed++
			}
			// Steps of one job may run side by side, and each prints a report.
			if !isOwn || !reflect.DeepEqual(stepOf(m), stepOf(self)) {
				continue
			}
			c.Started++
			if m.StartedAt.Before(c.Earliest) {
				c.Earliest = m.StartedAt
			}
			if !m.Closed && time.Since(m.UpdatedAt) < deadAfter+m.Lag() {
				c.Live++
			}
		}
	}
	return c
}

func stepOf(m trace.Manifest) *string {
	if m.Job == nil {
		return nil
	}
	return m.Job.Step
}

// Serve is the body of the reporter, which parses the files so that a recorder with capabilities need not.
// It returns when the line closes.
func Serve(line io.ReadWriteCloser, dir string) {
	server := rpc.NewServer()
	_ = server.RegisterName("Files", &reporter{dir: dir}) // It fails only for a type with no such methods.
	server.ServeCodec(jsonrpc.NewServerCodec(line))
}

type reporter struct {
	dir string
	// last spares it the manifests that have not changed.
	last atomic.Pointer[trace.Run]
}

func (r *reporter) Manifests(_ bool, manifests *[]trace.Manifest) error {
	open := func() (*trace.Run, error) { return trace.Open(r.dir) }
	if last := r.last.Load(); last != nil {
		open = last.Reopen
	}
	run, err := open()
	if err == nil {
		r.last.Store(run)
		*manifests = run.Manifests
	}
	return err
}

func (r *reporter) Count(self trace.Manifest, count *Count) error {
	var manifests []trace.Manifest
	err := r.Manifests(true, &manifests)
	*count = countOf(manifests, self)
	return err
}

// Gathered is the report of all of a run's recorders.
type Gathered struct{ Text, JSON []byte }

func (r *reporter) Report(withJSON bool, gathered *Gathered) error {
	whole, err := report.Gather(r.dir)
	if err != nil {
		return err
	}
	var figures bytes.Buffer
	if withJSON {
		err = whole.WriteJSON(&figures)
	}
	*gathered = Gathered{textOf(whole), figures.Bytes()}
	return err
}

// Reporter is Files through a process that runs Serve. It starts one only when the run has other recorders.
type Reporter struct {
	Dir   string
	Start func(dir string) (io.ReadWriteCloser, error)
	// KeepsJSON has Last give that form too.
	KeepsJSON bool

	client *rpc.Client
	last   Gathered
}

// Last is what Report last gave.
func (r *Reporter) Last() Gathered { return r.last }

// Close ends the process, if there is one.
func (r *Reporter) Close() {
	if r.client != nil {
		_ = r.client.Close()
	}
}

func ask[Reply any](r *Reporter, method string, args any, late <-chan time.Time) (none Reply) {
	if r.client == nil {
		line, err := r.Start(r.Dir)
		if err != nil {
			return none
		}
		r.client = jsonrpc.NewClient(line)
	}
	var reply Reply
	select {
	case <-r.client.Go("Files."+method, args, &reply, nil).Done:
		return reply
	case <-late:
		return none
	}
}

func (r *Reporter) Count(self trace.Manifest) Count {
	names, _ := fs.Glob(os.DirFS(r.Dir), "manifest-*.json")
	if len(names) < 2 {
		return countOf([]trace.Manifest{self}, self)
	}
	if count := ask[Count](r, "Count", self, nil); count.Recorders > 0 {
		return count
	}
	// With no reporter, the first to claim the report gives what it has, and says so.
	return Count{Recorders: len(names), Closed: len(names)}
}

func (r *Reporter) Report(wait time.Duration) []byte {
	var late <-chan time.Time
	if wait > 0 {
		late = time.After(wait)
	}
	gathered := ask[Gathered](r, "Report", r.KeepsJSON, late)
	if gathered.Text != nil {
		r.last = gathered
	}
	return gathered.Text
}

func (r *Reporter) Manifests() []trace.Manifest {
	return ask[[]trace.Manifest](r, "Manifests", true, nil)
}
