package trace

import (
	"fmt"
	"testing"
	"time"
)

// recorded is the closed manifest of a recorder that ran between two times in seconds.
func recorded(name, host string, from, to int) Manifest {
	at := func(seconds int) time.Time { return time.Unix(1e9+int64(seconds), 0) }
	return Manifest{Recorder: name, Host: host, StartedAt: at(from), UpdatedAt: at(to), Closed: true}
}

func killed(m Manifest) Manifest {
	m.Closed = false
	return m
}

func inSlurm(m Manifest, step string, requeues int32) Manifest {
	m.Job = &Job{Scheduler: "slurm", ID: "7", Step: &step, Requeues: &requeues}
	return m
}

func asRank(m Manifest, rank, restart int32) Manifest {
	m.Launch = Launch{Rank: &rank, WorldSize: new(int32(2)), Restart: &restart}
	return m
}

func TestAttempts(t *testing.T) {
	a, b := recorded("a", "n1", 0, 100), recorded("b", "n2", 1, 100)
	for name, c := range map[string]struct {
		manifests []Manifest
		want      string
	}{
		"two nodes":                   {[]Manifest{b, a}, "[[a b]]"},
		"two commands side by side":   {[]Manifest{a, recorded("b", "n1", 50, 60)}, "[[a b]]"},
		"one command after another":   {[]Manifest{a, recorded("b", "n1", 101, 200)}, "[[a] [b]]"},
		"a node whose clock is ahead": {[]Manifest{a, recorded("b", "n2", 600, 700)}, "[[a b]]"},
		"another node, the day after": {[]Manifest{a, recorded("b", "n2", 90000, 90100)}, "[[a] [b]]"},
		"a manifest that lags":        {[]Manifest{killed(a), recorded("b", "n1", 105, 200)}, "[[a b]]"},
		"long after a kill":           {[]Manifest{killed(a), recorded("b", "n1", 150, 200)}, "[[a] [b]]"},
		"a requeue, elsewhere":        {[]Manifest{inSlurm(killed(a), "0", 0), inSlurm(recorded("b", "n2", 99, 200), "0", 1)}, "[[a] [b]]"},
		"the next step, elsewhere":    {[]Manifest{inSlurm(a, "0", 0), inSlurm(recorded("b", "n2", 101, 200), "1", 0)}, "[[a] [b]]"},
		"a rank that came after":      {[]Manifest{asRank(a, 0, 0), asRank(recorded("b", "n1", 101, 102), 1, 0)}, "[[a b]]"},
		"a restart just after a kill": {
			[]Manifest{asRank(killed(a), 0, 0), asRank(b, 1, 0), asRank(recorded("c", "n1", 102, 200), 0, 1), asRank(recorded("d", "n2", 102, 200), 1, 1)},
			"[[a b] [c d]]",
		},
	} {
		var got [][]string
		for _, attempt := range Attempts(c.manifests) {
			var names []string
			for _, m := range attempt {
				names = append(names, m.Recorder)
			}
			got = append(got, names)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: %v, want %s", name, got, c.want)
		}
	}
}
