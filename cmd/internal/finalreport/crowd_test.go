package finalreport

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// crowd is a real directory, in which simulated recorders leave what real ones do.
type crowd struct {
	t                *testing.T
	dir              string
	started          time.Time
	claims           sync.Map
	reporters, temps atomic.Int64
}

func (c *crowd) ClaimReport(closed int) bool {
	_, taken := c.claims.LoadOrStore(closed, true)
	return !taken
}

func (c *crowd) WriteReport(text []byte) { c.publish("report.txt", text) }

func (c *crowd) publish(name string, data []byte) {
	temp := filepath.Join(c.dir, fmt.Sprint(".", c.temps.Add(1), ".tmp"))
	if err := os.WriteFile(temp, data, 0o644); err != nil {
		c.t.Error(err)
	}
	if err := os.Rename(temp, filepath.Join(c.dir, name)); err != nil {
		c.t.Error(err)
	}
}

func (c *crowd) manifest(n int, closed bool) trace.Manifest {
	name := fmt.Sprint("node", n)
	m := trace.Manifest{
		FormatVersion: trace.FormatVersion, RunID: "crowd", Recorder: name, Host: name,
		StartedAt: c.started, UpdatedAt: time.Now(), Closed: closed,
	}
	data, _ := json.Marshal(m)
	c.publish("manifest-"+name+".json", data)
	return m
}

func (c *crowd) end(n, tasks int) string {
	own, name := report.New(), fmt.Sprint("node", n)
	process := trace.Process{Origin: trace.Origin{RunID: "crowd", Host: name}, PID: 1, Rank: new(int32(n))}
	for step := range int64(5) {
		own.Add(trace.Rows{Steps: []trace.Step{
			{Process: process, Kind: trace.Train, Step: step, Start: c.started.Add(time.Duration(step * 1e6)), DurationNS: 1e6},
		}})
	}
	c.publish(".summary-"+name, own.Snapshot())
	self := c.manifest(n, true)
	own.AddManifest(self)
	files := &Reporter{Dir: c.dir}
	files.Start = func() (*wire.Conn, error) {
		c.reporters.Add(1)
		near, theirs, err := wire.Pair()
		if far, err := wire.Open(theirs); err == nil {
			go func() {
				wire.Serve(far)
				far.Close()
			}()
		}
		return near, err
	}
	defer files.Close()
	return string(Ending{Recorder: c, Files: files, Dir: c.dir, Own: own, Self: self, Tasks: tasks}.Conclude())
}

func TestACrowdEndsWithOneReportThatOnlyAFewGather(t *testing.T) {
	if testing.Short() {
		t.Skip("its crowd is for `make test`")
	}
	for _, c := range []struct {
		name                      string
		recorders, killed, atOnce int
		areTasks                  bool
	}{
		{"1,024 tasks", 1024, 0, 64, true},
		{"commands, one after another", 64, 0, 1, false},
		{"commands, all at once", 64, 0, 64, false},
		{"two are killed", 32, 2, 1, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := &crowd{t: t, dir: t.TempDir(), started: time.Now()}
			for n := range c.recorders {
				// Real recorders keep their manifests fresh, however long the crowd takes.
				name := "manifest-" + run.manifest(n, false).Recorder + ".json"
				if err := os.Chtimes(filepath.Join(run.dir, name), time.Time{}, time.Now().Add(time.Hour)); err != nil {
					t.Fatal(err)
				}
			}
			tasks, printed := 0, make([]string, c.recorders-c.killed)
			if c.areTasks {
				tasks = c.recorders
			}
			var ending sync.WaitGroup
			room := make(chan bool, c.atOnce)
			for n := range printed {
				room <- true
				ending.Go(func() {
					printed[n] = run.end(n, tasks)
					<-room
				})
			}
			ending.Wait()

			whole, err := report.Gather(run.dir)
			saved, _ := os.ReadFile(filepath.Join(run.dir, "report.txt"))
			hosts := fmt.Sprint(c.recorders, " hosts")
			if c.recorders == 1024 {
				hosts = "1,024 hosts"
			}
			if err != nil || !strings.Contains(string(saved), hosts) || c.killed == 0 && string(saved) != string(textOf(whole)) {
				t.Errorf("%v; report.txt is\n%s", err, saved)
			}
			if n := run.reporters.Load(); n > lastFew+1 {
				t.Errorf("%d recorders read the others' files", n)
			}
			want := len(printed)
			if c.areTasks {
				want = 1
			}
			if n := strings.Count(strings.Join(printed, ""), "Bottleneck:"); n != want && c.killed == 0 {
				t.Errorf("%d reports were printed, want %d", n, want)
			}
		})
	}
}
