package tree

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAJobThatStartsJustAheadOfItsRecorderIsNotUnderWay(t *testing.T) {
	// A follower leaves out its own process's children, so the job is a grandchild.
	said, err := exec.Command("sh", "-c", "sleep 60 >/dev/null 2>&1 & printf $!").Output()
	pid, notAPID := strconv.Atoi(string(said))
	if err = errors.Join(err, notAPID); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Kill(pid, unix.SIGKILL) }()
	cgroup := t.TempDir()
	if err := os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), said, 0o600); err != nil {
		t.Fatal(err)
	}
	attached, _, err := Attach(0, cgroup)
	if err != nil {
		t.Fatal(err)
	}
	restarted := Await([]string{cgroup}, "", nil, "")
	restarted.headStart = time.Nanosecond

	for name, c := range map[string]struct {
		follower   *Follower
		isUnderWay bool
	}{
		"a sidecar that starts with the job": {Await([]string{cgroup}, "", nil, ""), false},
		"one that starts long after":         {restarted, true},
		"attach":                             {attached, true},
	} {
		var changes []Change
		c.follower.Changes(1, func(change Change) { changes = append(changes, change) })
		if len(changes) == 0 {
			t.Errorf("%s saw nothing", name)
		}
		for _, change := range changes {
			if change.Before != c.isUnderWay {
				t.Errorf("%s saw %+v", name, change)
			}
		}
	}
}
