package findings_test

import (
	"strconv"
	"strings"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// rankEnds takes a signal's name or an exit status.
func rankEnds(rank int32, how string, second int64) trace.Death {
	d := trace.Death{PID: 100 + rank, ParentPID: 1, Role: trace.MainProcess, Rank: &rank, WorldSize: new(int32(2)), Time: At(second * Sec)}
	if code, err := strconv.Atoi(how); err == nil {
		d.Code = &code
	} else {
		d.Signal = &how
	}
	return d
}

func childEnds(role, how string, second int64) trace.Death {
	d := rankEnds(0, how, second)
	d.PID, d.ParentPID, d.Role = 200, 100, role
	d.FirstRSSBytes, d.LastRSSBytes = new(int64(100<<20)), new(int64(900<<20))
	return d
}

func TestTheFirstToDieIsNamed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		deaths []trace.Death
		want   string
	}{
		"a crash":             {[]trace.Death{rankEnds(1, "SIGSEGV", 5), rankEnds(0, "SIGTERM", 6)}, "Rank 1 on node1 died of SIGSEGV after 20 steps."},
		"a peer that aborts":  {[]trace.Death{rankEnds(1, "SIGKILL", 5), rankEnds(0, "SIGABRT", 6)}, "Rank 1 on node1 was killed by SIGKILL after 20 steps."},
		"an exception":        {[]trace.Death{rankEnds(0, "1", 5), rankEnds(1, "SIGTERM", 6)}, "Rank 0 on node1 exited with status 1 after 20 steps."},
		"a worker":            {[]trace.Death{childEnds(trace.LoaderWorker, "SIGKILL", 5), rankEnds(0, "1", 6)}, "A loader worker of rank 0 on node1 was killed by SIGKILL after 20 steps."},
		"a cancelled job":     {[]trace.Death{rankEnds(0, "SIGTERM", 5), rankEnds(1, "SIGKILL", 35)}, ""},
		"Ctrl-C":              {[]trace.Death{rankEnds(0, "130", 5), rankEnds(1, "SIGINT", 5)}, ""},
		"the same error":      {[]trace.Death{rankEnds(0, "1", 5), rankEnds(1, "1", 5)}, ""},
		"a pool that is shut": {[]trace.Death{childEnds(trace.ChildProcess, "SIGKILL", 5), childEnds(trace.LoaderWorker, "SIGTERM", 6)}, ""},
	} {
		summary := OfLoops(NewLoop("node1", 0).Train(Times(20, 100*Ms)...), NewLoop("node1", 1).Train(Times(20, 100*Ms)...))
		m := Manifest("node1")
		m.Exit.Code, m.Deaths = new(1), c.deaths
		summary.AddManifest(m)
		var said []string
		for _, f := range FiguresOf(t, summary).Findings {
			if f.ID == "process_died" {
				said = append(said, f.Summary)
			}
		}
		Want(t, name, strings.Join(said, " "), c.want)
		if name == "a worker" {
			WantText(t, summary, "grew from 100 MiB to 900 MiB", "dataset")
		}
	}
}
